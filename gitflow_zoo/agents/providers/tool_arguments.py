"""Parses the JSON arguments of a tool call."""

import json

from gitflow_zoo.agents.providers.base import JsonObject
from gitflow_zoo.spec.parsing.decoding import NESTING_LIMIT_MESSAGE, ContentError, check_depth


def parse_tool_arguments(text: str) -> JsonObject:
    """Return the JSON object in `text`.

    Raise `ValueError`, with a message for the model, if it is incomplete, too deep or not serializable.
    """
    try:
        value = json.loads(text, strict=False)
        if isinstance(value, dict):
            for argument in value.values():
                check_depth(argument)
            # The next request must be able to contain it.
            json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
            return value
    except ContentError, RecursionError:
        raise ValueError(f"An argument is {NESTING_LIMIT_MESSAGE}.") from None
    except ValueError:
        pass
    raise ValueError("The arguments were not a whole, valid JSON object. Call it again.")


def describe_truncated_call(output_tokens: int) -> str:
    """Return the `arguments_error` of a call that was still being written when the reply reached its limit."""
    return (
        f"The reply was cut off at {output_tokens} tokens, inside this call, so the call was not executed. "
        "Write the content in smaller parts."
    )
