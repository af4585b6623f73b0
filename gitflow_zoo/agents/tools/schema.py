"""Builds the input schemas of tools from the JSON Schemas of artifacts and MCP servers."""

import json
from typing import Any

from gitflow_zoo.agents.providers.base import JsonObject
lazy from gitflow_zoo.agents.tools.schema_conversion import SchemaConversionError, convert_schema
lazy from gitflow_zoo.agents.tools.schema_flattening import flatten_object_schema


def embed_content_schema(schema: Any) -> tuple[Any, JsonObject]:
    """Return the schema of a tool's `content` property, and the keywords to add to the root of the tool's schema.

    A schema that cannot be converted is only quoted, because the output is validated against the original anyway.
    """
    if not isinstance(schema, dict):
        return {}, {}
    try:
        content_schema, definitions = convert_schema(schema)
    except SchemaConversionError:
        description = f"A value that matches this JSON Schema: {json.dumps(schema, ensure_ascii=False)}"
        return {"description": description}, {}
    return content_schema, _build_root_keywords(definitions)


def convert_input_schema(schema: JsonObject) -> JsonObject:
    """Return an MCP tool's input `schema` in the form that model APIs accept, or raise `SchemaConversionError`."""
    converted_schema, definitions = convert_schema(schema)
    return flatten_object_schema(converted_schema, definitions) | _build_root_keywords(definitions)


def _build_root_keywords(definitions: JsonObject) -> JsonObject:
    return {"$defs": definitions} if definitions else {}
