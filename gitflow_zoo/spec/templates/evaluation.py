"""Rendering of templates and evaluation of expressions over plain data.

Most only look up a variable, such as `{{ run.id }}`. Those are evaluated here without importing Jinja.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.diagnostics import escape_unprintable, quote_value
from gitflow_zoo.spec.parsing.decoding import decode_json
lazy from gitflow_zoo.spec.templates.jinja_environment import evaluate_jinja_expression, render_jinja_template
lazy from gitflow_zoo.spec.templates.resource_limiter import ResourceLimiter, describe_value_type

TEMPLATE_VARIABLES = ("params", "artifacts", "item", "key", "run", "previous_run", "round", "review_notes")
FILES_FUNCTION = "@files"
"""The key of the variable that implements `files(…)`. No template can name it, or shadow it."""
_LOOKUP_PATTERN = rf"\s*((?:{'|'.join(TEMPLATE_VARIABLES)})(?:\.[A-Za-z_][A-Za-z0-9_]*)*)\s*"
_BRACED_LOOKUP_PATTERN = rf"(?<!\{{)\{{\{{{_LOOKUP_PATTERN}\}}\}}"
_JINJA_DELIMITER_PATTERN = re.compile(r"\{[{%#]")


def has_template_syntax(text: str) -> bool:
    return _JINJA_DELIMITER_PATTERN.search(text) is not None


@lru_cache(maxsize=4096)
def split_simple_lookups(source: str, is_template: bool) -> tuple[str, ...] | None:
    """Split `source` into alternating literal text and dotted names. Return None if it contains any other syntax."""
    if not is_template:
        return ("", match[1], "") if (match := re.fullmatch(_LOOKUP_PATTERN, source)) else None
    parts = tuple(re.split(_BRACED_LOOKUP_PATTERN, source))
    return None if any(map(has_template_syntax, parts[::2])) else parts


def render_template(template: str, variables: Mapping[str, Any]) -> str:
    """Render `template` with `variables`. Raise `TaskError` if it is invalid or exceeds a resource limit."""
    if not has_template_syntax(template):
        return template
    with _add_source_to_errors("template", template):
        parts = split_simple_lookups(template, True)
        if parts and (values := _resolve_lookups(parts, variables)):
            limiter = ResourceLimiter()
            return parts[0] + "".join(
                limiter.format_value(value) + text for value, text in zip(values, parts[2::2], strict=True)
            )
        return render_jinja_template(template, variables)


def parse_list_literal(expression: str) -> list[Any] | None:
    """Return the list if the whole of `expression` is a JSON array, or else None."""
    with suppress(ValueError):
        return decode_json(expression, list[Any]) if expression.startswith("[") else None
    return None


def evaluate_expression(expression: str, variables: Mapping[str, Any]) -> Any:
    """Evaluate `expression` with `variables`. Raise `TaskError` if it is invalid or exceeds a resource limit."""
    if (literal := parse_list_literal(expression)) is not None:
        return literal
    parts = split_simple_lookups(expression, False)
    if parts and (values := _resolve_lookups(parts, variables)):
        return values[0]
    with _add_source_to_errors("expression", expression):
        return evaluate_jinja_expression(expression, variables)


def evaluate_condition(expression: str, variables: Mapping[str, Any]) -> bool:
    """Evaluate `expression` with `variables`. Raise `TaskError` unless the result is a boolean."""
    value = evaluate_expression(expression, variables)
    if not isinstance(value, bool):
        actual = f"the text {quote_value(value)}" if isinstance(value, str) else describe_value_type(value)
        raise TaskError(
            f"the condition {quote_value(expression)} gives {actual}, not a boolean; compare it with a value"
        )
    return value


def _resolve_lookups(parts: tuple[str, ...], variables: Mapping[str, Any]) -> list[Any] | None:
    """Return the value of each dotted name in `parts`, or None if one is undefined, so that Jinja reports the error."""
    values = []
    try:
        for dotted_name in parts[1::2]:
            value: Any = variables
            for name in dotted_name.split("."):
                value = value[name]
            values.append(value)
    except KeyError, TypeError:
        return None
    return values


@contextmanager
def _add_source_to_errors(source_kind: str, source: str) -> Iterator[None]:
    try:
        yield
    except TaskError as error:
        raise TaskError(f"in the {source_kind} {quote_value(source)}: {escape_unprintable(str(error))}") from None
