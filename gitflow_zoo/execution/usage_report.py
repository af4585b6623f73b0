"""Reads the spending that a command has written to `ZOO_USAGE`, and counts it against the budget."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from gitflow_zoo.core.redaction import redact_secrets
from gitflow_zoo.core.values import Usage
from gitflow_zoo.execution.environment import get_usage_path, remove_result_file
from gitflow_zoo.execution.job import Job
from gitflow_zoo.execution.scratch import read_scratch_text
from gitflow_zoo.spec.diagnostics import escape_unprintable, quote_value
from gitflow_zoo.spec.parsing.decoding import decode_json

# The upper bounds keep sums finite, and within the integers that the ledger can store.
TokenCount = Annotated[int, Meta(ge=0, le=10**12)]
UsdAmount = Annotated[float, Meta(ge=0, le=10**9)]

type TokenPricer = Callable[[Usage, str], Usage]
"""Returns a usage with the cost of its tokens, given the model's name, which may be empty."""

MAX_MODEL_NAME_CHARACTERS = 200
MAX_MODEL_COUNT = 20
"""Each model's usage is one event in the ledger. Further models are recorded together, with no name."""
MAX_DISPLAYED_ERROR_COUNT = 5
USAGE_EXAMPLE = '{"usd": 0.12, "model": "NAME", "input_tokens": 900, "output_tokens": 80}'
_FIELD_TYPES: dict[str, Any] = dict.fromkeys(Usage.__struct_fields__, TokenCount) | {"usd": UsdAmount, "model": str}


def count_tokens_as_unpriced(usage: Usage, model: str) -> Usage:
    token_count = usage.input_tokens + usage.output_tokens + usage.cache_read_tokens + usage.cache_write_tokens
    return replace(usage, unpriced_tokens=token_count)


def sanitize_model_name(model: str, secrets: tuple[str, ...]) -> str:
    """Return a name that a program has reported as one short line without `secrets`."""
    return escape_unprintable(redact_secrets(model, secrets))[:MAX_MODEL_NAME_CHARACTERS]


def record_reported_usage(job: Job, price_tokens: TokenPricer) -> None:
    """Record the valid fields in the usage file of `job`, display the errors, and remove the file."""
    if not (text := read_scratch_text(path := get_usage_path(job))):
        return
    errors: list[str] = []
    usage_by_model: dict[str, Usage] = {}
    for record in _iter_records(text, errors):
        if fields := _select_valid_fields(record, job.secrets, errors):
            model = sanitize_model_name(fields.pop("model", ""), job.secrets)
            usage = Usage(**{"calls": 1} | fields)
            if "usd" not in fields:
                priced_usage = price_tokens(usage, model)
                usage = replace(priced_usage, unpriced_tokens=max(priced_usage.unpriced_tokens, usage.unpriced_tokens))
            if model not in usage_by_model and len(usage_by_model) >= MAX_MODEL_COUNT:
                model = ""
            usage_by_model[model] = usage_by_model.get(model, Usage()) + usage
    for model, usage in usage_by_model.items():
        job.monitor.record_usage(usage, model)
    # The command may not be idempotent, so an invalid report does not fail the task.
    for error in list(dict.fromkeys(errors))[:MAX_DISPLAYED_ERROR_COUNT]:
        job.monitor.emit_output(f"ZOO_USAGE: {error}. Write one object on each line, like {USAGE_EXAMPLE}\n")
    remove_result_file(path)


def _iter_records(text: str, errors: list[str]) -> Iterator[dict[str, Any]]:
    """Yield `text` if it is one JSON object, or else the object on each of its lines."""
    try:
        yield decode_json(text, dict[str, Any])
    except msgspec.DecodeError:
        for line_number, line in enumerate(text.split("\n"), 1):
            try:
                if line.strip():
                    yield decode_json(line, dict[str, Any])
            except msgspec.DecodeError as error:
                errors.append(f"line {line_number} was ignored ({error})")


def _select_valid_fields(record: dict[str, Any], secrets: tuple[str, ...], errors: list[str]) -> dict[str, Any]:
    """Validate each field separately, so that an invalid one does not hide the spending in the others."""
    fields = {}
    for name, value in record.items():
        if name not in _FIELD_TYPES:
            quoted_name = quote_value(redact_secrets(name, secrets))
            errors.append(f"{quoted_name} was ignored (the fields are {', '.join(_FIELD_TYPES)})")
        elif value is not None:
            try:
                fields[name] = msgspec.convert(value, _FIELD_TYPES[name], strict=False)
            except msgspec.ValidationError as error:
                errors.append(f"`{name}` was ignored ({error})")
    return fields
