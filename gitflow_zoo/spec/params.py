"""Conversion of user-supplied text into the typed param values of a run."""

from collections.abc import Mapping
from typing import Any

from gitflow_zoo.errors import Refused, TaskError
from gitflow_zoo.spec.diagnostics import (
    escape_unprintable,
    find_equivalent_name,
    format_name_list,
    format_name_suggestion,
    quote_value,
    truncate_middle,
)
from gitflow_zoo.spec.model import Param, Stage, Workflow
from gitflow_zoo.spec.parsing import scalars
lazy from gitflow_zoo.spec.templates.evaluation import render_template


def bind_params(
    workflow: Workflow, raw_values: Mapping[str, str], current_values: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return a value for every param: from `raw_values`, else from `current_values`, else the param's default.

    Raise `Refused` with a list of all unknown, invalid and missing params.
    """
    raw_values = {name: str(value) for name, value in raw_values.items()}
    errors = [
        f"unknown param {quote_value(name)}; {format_name_suggestion(name, workflow.params)}"
        for name in raw_values
        if name not in workflow.params
    ]
    values = {}
    for name, param in workflow.params.items():
        current_value = (current_values or {}).get(name)
        try:
            if _is_provided(param, raw_values.get(name)):
                values[name] = parse_param_value(name, param, raw_values[name])
            elif current_value is not None:
                # A corrected spec may have changed the param's type or its limits.
                text = str(current_value).lower() if isinstance(current_value, bool) else str(current_value)
                values[name] = parse_param_value(name, param, text)
            elif param.required:
                description = escape_unprintable(truncate_middle(param.description.strip()))
                hint = f" ({description})" if param.description else ""
                errors.append(f"the param {quote_value(name)}{hint} is required; give it with -p {name}=VALUE")
            else:
                values[name] = param.default
        except Refused as error:
            errors.append(str(error))
    if errors:
        raise Refused("\n".join(errors))
    return values


def resolve_stage_params(stage: Stage, params: dict[str, Any], run_variable: Mapping[str, Any]) -> dict[str, Any]:
    """Return the params that `stage` sees in a run with `params`. Raise `TaskError` if a value in `with` is invalid."""
    for scope in stage.param_scopes:
        variables = {"params": params, "run": run_variable}
        texts = {name: render_template(template, variables) for name, template in scope.arguments.items()}
        try:
            params = {
                name: parse_param_value(name, param, texts[name])
                if _is_provided(param, texts.get(name)) or param.required
                else param.default
                for name, param in scope.params.items()
            }
        except Refused as error:
            raise TaskError(f"in `with`, {error}") from None
    return params


def find_missing_params(workflow: Workflow, raw_values: Mapping[str, str]) -> list[str]:
    """Return the names of the required params that `raw_values` does not provide."""
    return [
        name
        for name, param in workflow.params.items()
        if param.required and not _is_provided(param, raw_values.get(name))
    ]


def _is_provided(param: Param, text: str | None) -> bool:
    # A form submits an unfilled field as empty text, which is a valid value only for a string param.
    return text is not None and (param.type == "string" or bool(text.strip()))


def parse_param_value(name: str, param: Param, text: str) -> Any:
    """Convert `text` to the type of `param`. Raise `Refused` if it is invalid or out of range."""
    value, expected = _try_parse_value(param, text)
    if expected:
        raise Refused(f"the param {quote_value(name)} cannot be {quote_value(text)}; give {expected}")
    return value


def _try_parse_value(param: Param, text: str) -> tuple[Any, str | None]:
    """Return `(value, expected)`. `expected` is None if `text` is valid, and otherwise describes the valid input."""
    if scalars.NUL_OR_SURROGATE_PATTERN.search(text):
        return None, "UTF-8 text with no NUL in it"
    if param.type == "string":
        return text.replace("\r\n", "\n"), None
    if param.type == "file":
        return text, None if text.strip() else "the path of a file"
    stripped_text = text.strip()
    if param.type == "boolean":
        boolean = scalars.parse_boolean({"1": "true", "0": "false"}.get(stripped_text, stripped_text))
        return boolean, "true or false" if boolean is None else None
    if param.type == "choice":
        option = text if text in param.options else find_equivalent_name(stripped_text, param.options)
        return option, f"one of: {format_name_list(param.options)}" if option is None else None
    number = scalars.parse_number(stripped_text)
    if param.type == "integer":
        if number is None or number != int(number):
            return None, "a whole number, such as 12"
        number = int(number)
    if number is None:
        return None, "a number, such as 1.5"
    return number, scalars.describe_violated_bound(number, param.min, param.max)
