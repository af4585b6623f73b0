"""The filters, tests, methods and operators that templates may use, all subject to the `ResourceLimiter`.

An operation whose result can be far larger than its arguments checks the estimated size before it runs.
Templates can pass filter arguments by keyword, so the parameter names of filter functions are public.
"""

import json
import operator
import re
from collections.abc import Callable, Iterator, MappingView, Sized
from contextvars import ContextVar
from functools import wraps
from typing import Any

from jinja2 import StrictUndefined, Undefined, pass_environment
from jinja2.filters import FILTERS as JINJA_FILTERS
from jinja2.filters import make_attrgetter
from jinja2.tests import TESTS as JINJA_TESTS

from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.templates.resource_limiter import LIST_ITEM_BYTES, ResourceLimiter, describe_value_type

CURRENT_LIMITER: ContextVar[ResourceLimiter] = ContextVar("limiter")
_MAX_INTEGER_BITS = 4096
_INTEGER_LIMIT_MESSAGE = f"an integer is too large (more than {_MAX_INTEGER_BITS} bits); use smaller numbers"
_FORMAT_WIDTH_PATTERN = re.compile(r"%(?:\([^)]*\))?[-+ #0]*(\*|[0-9]*)(?:\.(\*|[0-9]*))?")
_STRING_METHODS = (
    "endswith",
    "lower",
    "lstrip",
    "removeprefix",
    "removesuffix",
    "rstrip",
    "startswith",
    "strip",
    "upper",
)
ALLOWED_METHODS = ("get", "items", "join", "keys", "replace", "split", "splitlines", "values", *_STRING_METHODS)


def format_template_value(value: Any) -> str:
    """Return the text that a template outputs for `value`."""
    # For `x if y` without `else`, Jinja returns the non-strict `Undefined`, which renders as an empty string.
    return "" if type(value) is Undefined else CURRENT_LIMITER.get().format_value(value)


def track_value_size(value: Any) -> Any:
    """Record the size of the newly created `value` with the current limiter, and return the value.

    Iterators and mapping views are converted to lists, so that no value is infinite or is consumed twice.
    """
    if isinstance(value, Undefined):
        return value
    if isinstance(value, Iterator | MappingView):
        value = [track_value_size(item) if isinstance(item, list) else item for item in value]  # type: ignore[union-attr]
    if isinstance(value, int) and value.bit_length() > _MAX_INTEGER_BITS:
        raise TaskError(_INTEGER_LIMIT_MESSAGE)
    size = len(value) * (1 if isinstance(value, str) else 8) if isinstance(value, Sized) else 1
    CURRENT_LIMITER.get().record_allocation(size)
    return value


def _require_defined(*values: Any) -> None:
    for value in values:
        if isinstance(value, StrictUndefined):
            value._fail_with_undefined_error()


def _wrap_with_limits(function: Callable[..., Any], *, input_kind: str = "any") -> Callable[..., Any]:
    """Wrap a filter or a test so that it rejects undefined arguments and records the size of its result.

    The `input_kind` `text` converts the input to a string. `items` rejects None and checks a string's size as a list.
    """
    input_index = 1 if hasattr(function, "jinja_pass_arg") else 0

    @wraps(function)
    def call_with_limits(*args: Any, **kwargs: Any) -> Any:
        _require_defined(*args, *kwargs.values())
        value = args[input_index]
        if input_kind == "text":
            args = (*args[:input_index], format_template_value(value), *args[input_index + 1 :])
        elif input_kind == "items" and isinstance(value, str):
            CURRENT_LIMITER.get().check_allocation(len(value) * LIST_ITEM_BYTES)
        elif input_kind == "items" and value is None:
            raise TaskError("a filter needs a list, but got none; test for it with `is none` first")
        return track_value_size(function(*args, **kwargs))

    return call_with_limits


@pass_environment
def _join_values(environment: Any, value: Any, d: Any = "", attribute: Any = None) -> str:
    items = value if attribute is None else map(make_attrgetter(environment, attribute), value)
    parts = [format_template_value(item) for item in items]
    return _join_strings(format_template_value(d), parts)


def _join_strings(separator: str, parts: Any) -> str:
    CURRENT_LIMITER.get().check_allocation(len(separator) * len(parts))
    return separator.join(CURRENT_LIMITER.get().copy_as_json(parts))


def _replace_text(text: str, old: Any, new: Any, count: int = -1) -> str:
    old, new = format_template_value(old), format_template_value(new)
    CURRENT_LIMITER.get().check_allocation(text.count(old) * len(new))
    return text.replace(old, new, count)


def _split_text(text: str, sep: str | None = None, maxsplit: int = -1) -> list[str]:
    CURRENT_LIMITER.get().record_allocation((text.count(sep) if sep else len(text) // 4) * LIST_ITEM_BYTES)
    return text.split(sep, maxsplit)


def _split_lines(text: str) -> list[str]:
    line_break_count = sum(map(text.count, "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"))
    CURRENT_LIMITER.get().record_allocation(line_break_count * LIST_ITEM_BYTES)
    return text.splitlines()


def _indent_text(text: str, width: int | str = 4, first: bool = False, blank: bool = False) -> str:
    line_count = len(_split_lines(text)) + 1
    CURRENT_LIMITER.get().check_allocation(line_count * (len(width) if isinstance(width, str) else width))
    return str(JINJA_FILTERS["indent"](text, width, first, blank))


def _format_text(text: str, *args: Any, **kwargs: Any) -> str:
    values = CURRENT_LIMITER.get().copy_as_json(kwargs or args)
    max_value_length = len(str(values))
    for count, match in enumerate(_FORMAT_WIDTH_PATTERN.finditer(text), 1):
        if any(width == "*" or len(width) > 3 for width in match.groups("")):
            raise TaskError("a format's width must be a number below 1000")
        CURRENT_LIMITER.get().check_allocation(count * (max_value_length + 1000))
    return str(text % (values if kwargs else tuple(values)))


def _round_number(value: float, precision: int = 0, method: Any = "common") -> float:
    return float(JINJA_FILTERS["round"](value, max(-300, min(precision, 300)), method))


def _encode_json(value: Any, indent: int | None = None) -> str:
    """Implement `tojson` without Jinja's HTML escaping and key sorting, neither of which suits a prompt."""
    encoder = json.JSONEncoder(ensure_ascii=False, indent=None if indent is None else min(int(indent), 16))
    return "".join(map(track_value_size, encoder.iterencode(CURRENT_LIMITER.get().copy_as_json(value))))


@pass_environment
def _sum_values(environment: Any, value: Any, attribute: Any = None) -> Any:
    return sum(value if attribute is None else map(make_attrgetter(environment, attribute), value))


def _batch_values(value: Any, linecount: int) -> Any:
    return JINJA_FILTERS["batch"](value, linecount)


def call_allowed_method(value: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call the method `name` of a string or a dict. The parser has checked that `name` is in `ALLOWED_METHODS`."""
    _require_defined(value, *args)
    if isinstance(value, str):
        limited_methods: dict[str, Any] = {
            "join": _join_strings,
            "replace": _replace_text,
            "split": _split_text,
            "splitlines": _split_lines,
        }
        if name in limited_methods:
            return track_value_size(limited_methods[name](value, *args, **kwargs))
    if not isinstance(value, str | dict) or not hasattr(value, name):
        raise TaskError(f"{describe_value_type(value)} has no method {name}()")
    return track_value_size(getattr(value, name)(*args, **kwargs))


def apply_binary_operator(symbol: str, left: Any, right: Any) -> Any:
    """Apply the operator `symbol`, a key of `INTERCEPTED_OPERATORS`, after checking the size of its result."""
    _require_defined(left, right)
    limiter = CURRENT_LIMITER.get()
    if symbol == "%" and isinstance(left, str):
        return track_value_size(
            _format_text(left, **right) if isinstance(right, dict) else _format_text(left, *_ensure_tuple(right))
        )
    if (
        symbol == "**"
        and isinstance(left, int)
        and isinstance(right, int)
        and (abs(left).bit_length() - 1) * right > _MAX_INTEGER_BITS
    ):
        raise TaskError(_INTEGER_LIMIT_MESSAGE)
    for sequence, other in ((left, right), (right, left)):
        if isinstance(sequence, str | list | tuple):
            repeat_count = other if symbol == "*" and isinstance(other, int) else 1
            item_bytes = 1 if isinstance(sequence, str) else LIST_ITEM_BYTES
            limiter.check_allocation(len(sequence) * repeat_count * item_bytes)
    value = INTERCEPTED_OPERATORS[symbol](left, right)
    return limiter.copy_as_json(value) if isinstance(value, list | tuple) else track_value_size(value)


def _ensure_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


INTERCEPTED_OPERATORS: dict[str, Any] = {"+": operator.add, "*": operator.mul, "**": operator.pow, "%": operator.mod}
_CUSTOM_FILTERS: dict[str, Any] = {
    "batch": _batch_values,
    "format": _format_text,
    "indent": _indent_text,
    "join": _join_values,
    "replace": _replace_text,
    "round": _round_number,
}
_CUSTOM_FILTERS |= {"split": _split_text, "string": str, "sum": _sum_values, "tojson": _encode_json}
_FILTER_NAMES_BY_INPUT_KIND = {
    "text": "capitalize format indent lower replace split string title trim truncate upper wordcount",
    "items": "batch dictsort groupby items join list map max min reject rejectattr select selectattr sort sum unique",
    "any": "abs count first float int last length reverse round tojson",
}
_ALL_FILTERS: dict[str, Any] = JINJA_FILTERS | _CUSTOM_FILTERS
ALLOWED_FILTERS = {
    name: _wrap_with_limits(_ALL_FILTERS[name], input_kind=input_kind)
    for input_kind, names in _FILTER_NAMES_BY_INPUT_KIND.items()
    for name in names.split()
}
ALLOWED_FILTERS |= {name: _ALL_FILTERS[name] for name in ("d", "default")}
_LIMITED_TEST_NAMES = (
    "boolean eq equalto false float ge gt in integer iterable le lt mapping ne none number sequence string true"
)
_ALL_TESTS: dict[str, Any] = JINJA_TESTS
ALLOWED_TESTS = {
    name: _wrap_with_limits(_ALL_TESTS[name])
    for name in f"{_LIMITED_TEST_NAMES} greaterthan lessthan == != < <= > >=".split()
}
ALLOWED_TESTS |= {name: _ALL_TESTS[name] for name in ("defined", "undefined")}
ALLOWED_TESTS |= {
    "divisibleby": lambda value, num: apply_binary_operator("%", value, num) == 0,
    "even": lambda value: apply_binary_operator("%", value, 2) == 0,
    "odd": lambda value: apply_binary_operator("%", value, 2) == 1,
}
