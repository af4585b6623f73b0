"""Converts the `content` of a write to the text of a JSON or YAML file."""

import json
import re
from contextlib import suppress
from typing import Any

lazy import yaml

from gitflow_zoo.agents.tools.json_layout import DEFAULT_INDENT, JsonDocument
from gitflow_zoo.spec.parsing.decoding import ContentError, check_depth

_YAML_1_2_NUMBER_PATTERN = re.compile(r"0o[0-7]+|[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?")


def serialize_content(value: Any, schema: Any, *, is_yaml: bool, existing_text: str) -> str:
    """Return `value` as YAML, or as JSON in the layout of `existing_text`, and by default indented.

    Models often send a document's text in place of its value, so a string is parsed unless `schema` allows strings.
    """
    expected_types = schema.get("type", ()) if isinstance(schema, dict) else ()
    if isinstance(value, str) and "string" not in expected_types:
        try:
            decoded_value = json.loads(value)
            check_depth(decoded_value)
        except ContentError, RecursionError:
            return value  # Output validation reports the depth.
        except ValueError:
            if is_yaml and (expected_types or "\n" in value):
                return value
            if schema is None or _parse_document(value):  # It has comments, or validation reports its syntax error.
                return reindent_json_text(value, existing_text)
        else:
            if not is_yaml and _parse_document(existing_text) and not _is_plain_json(existing_text):
                return reindent_json_text(value, existing_text)  # The model has removed the comments.
            if expected_types or schema is None or isinstance(decoded_value, dict | list):
                value = decoded_value
    if is_yaml:
        return _format_yaml(value)
    if document := _parse_document(existing_text):
        return document.render_value(value)
    return json.dumps(value, indent=DEFAULT_INDENT, ensure_ascii=False, allow_nan=False) + "\n"


def reindent_json_text(text: str, existing_text: str) -> str:
    """Return `text` with the indentation and final newline of `existing_text`, or unchanged unless both are JSON."""
    if not ((document := _parse_document(text)) and (existing_document := _parse_document(existing_text))):
        return text
    if (indent := existing_document.indent) and (own_indent := document.indent):
        text = re.sub(f"(?m)^(?:{own_indent})+", lambda match: indent * (len(match[0]) // len(own_indent)), text)
    elif indent and _is_plain_json(text):
        return existing_document.render_value(json.loads(text))
    return text.rstrip() + "\n" * existing_document.has_final_newline


def _parse_document(text: str) -> JsonDocument | None:
    with suppress(ValueError):
        return JsonDocument(text)
    return None


def _is_plain_json(text: str) -> bool:
    with suppress(ValueError):
        json.loads(text)
        return True
    return False


def _format_yaml(value: Any) -> str:
    class Dumper(yaml.SafeDumper):
        def represent_str(self, data: str) -> yaml.ScalarNode:
            # PyYAML quotes only the strings that YAML 1.1 reads as numbers.
            style = "|" if "\n" in data else "'" if _YAML_1_2_NUMBER_PATTERN.fullmatch(data) else None
            # Outside double quotes, a parser converts these line separators.
            style = '"' if re.search("[\x85\u2028\u2029]", data) else style
            return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    Dumper.add_representer(str, Dumper.represent_str)
    return yaml.dump(value, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=1 << 30)
