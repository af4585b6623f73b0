"""Defines a tool that a model can call."""

import re
from collections.abc import Awaitable, Callable

import msgspec

from gitflow_zoo.agents.providers.base import ContentPart, JsonObject, ToolDefinition
from gitflow_zoo.core.values import compute_digest

type ToolOutput = str | list[ContentPart]


class Tool(msgspec.Struct, frozen=True):
    definition: ToolDefinition
    handler: Callable[[JsonObject], ToolOutput | Awaitable[ToolOutput]]
    """Takes the call's arguments. The message of a `ZooError` that it raises is sent to the model."""
    is_external: bool = False
    """Whether its results come from outside the repository, so that a transcript omits them by default."""
    accepts_json_text: bool = False
    """Whether it parses an argument that is JSON in a string itself, so that it sees the text's comments."""
    is_paginated: bool = False
    """Whether it limits the length of its own results, so that only a small context needs them abbreviated."""


def define_tool[Arguments: msgspec.Struct](
    name: str, arguments_type: type[Arguments], handler: Callable[[Arguments], ToolOutput | Awaitable[ToolOutput]]
) -> Tool:
    """Return a tool whose schema is the fields of `arguments_type`, and whose description is its docstring.

    Both are sent to the model, so a change to that docstring or to a field name changes behaviour.
    """
    _, definitions = msgspec.json.schema_components([arguments_type])
    schema = definitions.pop(arguments_type.__name__)
    del schema["title"]
    description = " ".join(schema.pop("description").split())
    if definitions:
        schema["$defs"] = definitions
    return Tool(
        ToolDefinition(name, description, schema),
        lambda arguments: handler(msgspec.convert(arguments, arguments_type, strict=False)),
    )


def sanitize_tool_name(name: str) -> str:
    """Return a tool name that model APIs accept. Distinct values of `name` give distinct results."""
    safe_name = re.sub("[^A-Za-z0-9_-]", "_", name)
    return name if safe_name == name and len(name) <= 64 else f"{safe_name[:55]}_{compute_digest(name)[:8]}"
