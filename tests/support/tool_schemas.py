"""The rules that the Messages API applies to a tool's input schema."""

import re

import jsonschema_rs


def assert_api_accepts_schema(schema):
    jsonschema_rs.Draft202012Validator(schema, offline=True)
    assert schema["type"] == "object" and schema.keys().isdisjoint(("oneOf", "anyOf", "allOf", "$ref", "$schema"))
    stack = [schema]
    while stack:
        if isinstance(node := stack.pop(), dict):
            assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in node.get("properties", ()))
            stack += node.values()
        elif isinstance(node, list):
            stack += node
