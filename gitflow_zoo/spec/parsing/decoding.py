"""Decoding of the formats that are defined as Unicode, and strict JSON. `file_content` decodes all other files."""

import math
import re
from collections import Counter
from typing import Any
lazy import json
lazy from json import detect_encoding

import msgspec

from gitflow_zoo.spec.diagnostics import quote_value

MAX_NESTING_DEPTH = 100
NESTING_LIMIT_MESSAGE = f"nested more than {MAX_NESTING_DEPTH} deep; flatten it"
_SURROGATE_ESCAPE_PATTERN = r"\\u[dD][89a-fA-F]"


class ContentError(ValueError):
    """A file's content is invalid. `line` is 0 if the error has no specific location."""

    def __init__(self, message: str, line: int = 0, column: int = 0) -> None:
        super().__init__(message)
        self.line = line
        self.column = column


def decode_unicode_document(data: bytes) -> str:
    """Decode JSON, YAML or a template, which must be Unicode. Any other file goes to `decode_file_content`."""
    try:
        text = data.decode(detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        column = error.start - error.object.rfind(b"\n", 0, error.start)
        raise ContentError("not UTF-8 text; save it as UTF-8", line, column) from None
    return replace_carriage_returns(text)


def replace_carriage_returns(text: str) -> str:
    """Return `text` with each CRLF and CR as LF. Stored fingerprints depend on this rule for templates' values."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_strict_json(text: str) -> Any:
    """Parse `text` as JSON. Raise `ContentError` if it is invalid, or if JSON parsers would disagree on it.

    They disagree on non-finite numbers, duplicate keys, unpaired surrogates and deep nesting.
    """
    try:
        value = json.loads(
            text,
            object_pairs_hook=_build_unique_key_object,
            parse_constant=_parse_finite_float,
            parse_float=_parse_finite_float,
        )
        check_depth(value)
        if re.search(_SURROGATE_ESCAPE_PATTERN, text):
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise ContentError(f"not valid JSON: {error.msg.removesuffix(' at')}", error.lineno, error.colno) from None
    except RecursionError:
        raise ContentError(NESTING_LIMIT_MESSAGE) from None
    except UnicodeEncodeError:
        raise ContentError("a \\u escape is half of a surrogate pair; write the whole character") from None
    except ContentError:
        raise
    except ValueError:
        raise ContentError("a number has too many digits; write it as a string") from None
    return value


def _build_unique_key_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ContentError(f"the key {quote_value(key)} is repeated in one object; keep one")
    return value


def _parse_finite_float(text: str) -> float:
    value = float(text)
    if not math.isfinite(value):
        raise ContentError(f"{quote_value(text)} is not a finite number; write a number or null")
    return value


def decode_json[T](data: str | bytes, value_type: type[T], *, strict: bool = True) -> T:
    """Decode untrusted JSON. Raise `msgspec.DecodeError` if it is invalid or nested deeper than `MAX_NESTING_DEPTH`."""
    try:
        value = msgspec.json.decode(data, type=value_type, strict=strict)
        check_depth(value)
    except RecursionError, ContentError:
        raise msgspec.DecodeError(NESTING_LIMIT_MESSAGE) from None
    return value


def check_depth(value: Any) -> None:
    """Raise `ContentError` if `value` is nested deeper than `MAX_NESTING_DEPTH`.

    The JSON parsers recurse until the C stack is exhausted, so they accept values that Python code cannot traverse.
    """
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING_DEPTH):
        if not level:
            return
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    if level:
        raise ContentError(NESTING_LIMIT_MESSAGE)
