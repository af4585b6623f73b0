"""Repairs and checks a model's arguments against the tool's schema, before the tool converts them."""

from contextlib import suppress
from typing import Any

import msgspec

from gitflow_zoo.agents.providers.base import JsonObject
from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.diagnostics import find_closest_name
from gitflow_zoo.spec.parsing.decoding import decode_json

MIN_NAME_SIMILARITY = 0.4
"""Low enough to match `old_string` with `old`, and `file_path` with `path`."""


def require_known_arguments(arguments: JsonObject, schema: JsonObject) -> None:
    """Raise `TaskError` for an argument that `schema` does not list, naming the one that was probably meant.

    A schema that lists no properties, or explicitly allows further ones, accepts any name.
    """
    known_names = list(schema.get("properties", ()))
    if not known_names or schema.get("additionalProperties", False) is not False or "patternProperties" in schema:
        return
    unused_names = [name for name in known_names if name not in arguments]
    if unknown_names := [name for name in arguments if name not in known_names]:
        suggestions = {name: find_closest_name(name, unused_names, MIN_NAME_SIMILARITY) for name in unknown_names}
        sentences = (
            f"There is no argument `{name}`" + (f"; use `{suggestion}`." if suggestion else ".")
            for name, suggestion in suggestions.items()
        )
        raise TaskError(f"{' '.join(sentences)} The arguments are: {', '.join(known_names)}.")


def decode_stringified_arguments(arguments: JsonObject, schema: JsonObject) -> JsonObject:
    """Return `arguments` with each array or object that the model sent as a JSON string decoded."""
    decoded_arguments = dict(arguments)
    for name, value in arguments.items():
        if isinstance(value, str):
            types = _list_types(schema.get("properties", {}).get(name), schema)
            with suppress(msgspec.DecodeError):
                if "string" not in types and not types.isdisjoint(("array", "object")):
                    decoded_arguments[name] = decode_json(value, object)
    return decoded_arguments


def _list_types(schema: Any, root: JsonObject) -> set[str]:
    """Return the types that `schema`, its alternatives and the definitions that they refer to name."""
    types: set[str] = set()
    stack, definitions = [schema], dict(root.get("$defs", {}))
    while stack:
        if isinstance(node := stack.pop(), dict):
            types.update([node["type"]] if isinstance(node.get("type"), str) else node.get("type", ()))
            stack += (*node.get("anyOf", ()), *node.get("oneOf", ()), *node.get("allOf", ()))
            stack.append(definitions.pop(node.get("$ref", "").removeprefix("#/$defs/"), None))
    return types
