"""Tests the conversion of artifacts' and MCP tools' schemas for model APIs."""

import random

import pytest
from jsonschema_rs import validator_for

from gitflow_zoo.agents.tools.schema import convert_input_schema, embed_content_schema
from gitflow_zoo.agents.tools.schema_conversion import SchemaConversionError
from tests.support.tool_schemas import assert_api_accepts_schema

DRAFT_URIS = {
    4: "http://json-schema.org/draft-04/schema#",
    7: "http://json-schema.org/draft-07/schema#",
    19: "https://json-schema.org/draft/2019-09/schema",
    20: "https://json-schema.org/draft/2020-12/schema",
}
PROPERTY_NAMES = ("a", "id", "$filter", "é [x]")
SCALARS = (None, True, 0, 1, 2, "", "a")


def build_write_schema(schema):
    content_schema, root_keywords = embed_content_schema(schema)
    tool_schema = {"type": "object", "properties": {"content": content_schema}} | root_keywords
    assert_api_accepts_schema(tool_schema)
    return tool_schema


def generate_value(rng, depth=2):
    kind = rng.randrange(3) if depth else 0
    if kind == 1:
        return [generate_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    return generate_object(rng, depth) if kind else rng.choice(SCALARS)


def generate_object(rng, depth=2):
    return {name: generate_value(rng, depth - 1) for name in rng.sample(PROPERTY_NAMES, rng.randrange(4))}


def generate_schema(rng, draft, depth, references):
    def generate_child():
        return generate_schema(rng, draft, depth - 1, references)

    def generate_member():
        return generate_schema(rng, draft, depth - 1, [*references, "#"]) if depth == 1 else generate_child()

    names = rng.sample(PROPERTY_NAMES, 2)
    generators = [
        lambda: {"type": rng.choice(["object", "integer", "string", "array", ["object", "null"]])},
        lambda: {"minimum": 1, "exclusiveMinimum": rng.random() < 0.5} if draft == 4 else {"exclusiveMaximum": 1},
        lambda: {"required": names[:1]},
        lambda: {"const": rng.choice(SCALARS)},
        lambda: {"additionalProperties": False},
        lambda: {"$ref": rng.choice(references)} if references else {},
    ]
    if depth:
        generators += [
            *[lambda: {"properties": {name: generate_member() for name in names}}] * 3,
            *[lambda: {rng.choice(["anyOf", "oneOf", "allOf"]): [generate_child(), generate_child()]}] * 3,
            lambda: {rng.choice(["not", "additionalProperties", "unevaluatedProperties", "items"]): generate_child()},
            lambda: {"patternProperties": {rng.choice(["^a", r"^\$filter$"]): generate_child()}},
            lambda: {"if": generate_child(), "then": generate_child()},
            lambda: {"dependencies": {names[0]: names[1:], names[1]: generate_child()}},
            lambda: {
                "prefixItems" if draft == 20 else "items": [generate_child()],
                "additionalItems": generate_child(),
            },
        ]
    return {key: value for generator in rng.sample(generators, rng.randint(1, 3)) for key, value in generator().items()}


def generate_document(rng, draft):
    container = "definitions" if draft <= 7 else "$defs"
    anchor = {4: {"id": "#leaf"}, 7: {"$id": "#leaf"}}.get(draft, {"$anchor": "leaf"})
    definitions = {
        "a/b": generate_schema(rng, draft, 1, ["#leaf"]),
        "leaf": generate_schema(rng, draft, 0, []) | anchor,
    }
    root = generate_schema(rng, draft, 2, ["#leaf", f"#/{container}/a~1b"])
    return {"$schema": DRAFT_URIS[draft], container: definitions} | root


@pytest.mark.parametrize("draft", DRAFT_URIS)
def test_embedded_schema_accepts_exactly_what_original_accepts(draft):
    rng = random.Random(draft)
    for _ in range(150):
        schema = generate_document(rng, draft)
        original, converted = validator_for(schema), validator_for(build_write_schema(schema))
        for value in (generate_value(rng) for _ in range(30)):
            assert converted.is_valid({"content": value}) == original.is_valid(value), (schema, value)


@pytest.mark.parametrize("draft", DRAFT_URIS)
def test_input_schema_accepts_every_object_that_original_accepts(draft):
    rng, accepted_count = random.Random(draft), 0
    for _ in range(150):
        schema = generate_document(rng, draft)
        accepted_values = list(filter(validator_for(schema).is_valid, (generate_object(rng) for _ in range(30))))
        if accepted_values:
            assert_api_accepts_schema(input_schema := convert_input_schema(schema))
            assert accepted_values == list(filter(validator_for(input_schema).is_valid, accepted_values)), schema
            accepted_count += len(accepted_values)
    assert accepted_count > 1000


def test_top_level_alternatives_become_properties():
    alternatives = [
        {"properties": {"kind": {"const": name}, name: {"type": "string"}}, "required": ["kind", name]}
        | {"additionalProperties": False}
        for name in ("url", "path")
    ]
    schema = convert_input_schema({"oneOf": alternatives})
    assert '"required": ["kind", "path"]' in schema.pop("description")
    assert schema == {
        "type": "object",
        "properties": {
            "kind": {"anyOf": [{"const": "url"}, {"const": "path"}]},
            "url": {"type": "string"},
            "path": {"type": "string"},
        },
        "required": ["kind"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize("identifier", [{"$id": "#query"}, {"id": "#query"}, {"$anchor": "query"}])
def test_top_level_reference_is_inlined_in_order_without_declared_draft(identifier):
    properties = {"reason": {"type": "string"}, "answer": {"type": "integer"}}
    schema = convert_input_schema({"$ref": "#query", "definitions": {"q": {"properties": properties} | identifier}})
    assert list(schema["properties"].items()) == list(properties.items())


def test_reference_resolves_against_nested_id():
    inner_schema = {"$id": "inner", "items": {"$ref": "#/$defs/x"}, "$defs": {"x": {"type": "string"}}}
    properties = {"a": inner_schema, "b": {"$ref": "#/$defs/x"}, "c": {"$ref": "inner"}}
    schema = {"$id": "https://example.com/s/root", "properties": properties, "$defs": {"x": {"type": "integer"}}}
    validator = validator_for(convert_input_schema(schema))
    assert validator.is_valid({"a": ["x"], "b": 1, "c": ["x"]})
    assert not any(map(validator.is_valid, [{"a": [1]}, {"b": "x"}, {"c": [1]}]))


@pytest.mark.parametrize(
    "schema", [{"type": "array"}, {"$ref": "#"}, {"$ref": "other.json"}, {"properties": {"a": {"type": "str"}}}]
)
def test_unusable_input_schema_is_refused(schema):
    with pytest.raises(SchemaConversionError):
        convert_input_schema(schema)


def test_unconvertible_artifact_schema_is_quoted():
    tool_schema = build_write_schema({"items": {"$ref": "missing.json"}})
    assert '{"items": {"$ref": "missing.json"}}' in tool_schema["properties"]["content"]["description"]
