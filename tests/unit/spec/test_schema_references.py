"""Tests schemas that reference other files."""

import json

import pytest
from jsonschema_rs import validator_for

from gitflow_zoo.agents.tools.schema import embed_content_schema
from gitflow_zoo.spec import schema_validation
from gitflow_zoo.spec.artifact_content import validate_artifact_file
from gitflow_zoo.spec.diagnostics import SpecError
from gitflow_zoo.spec.loader import load_spec

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
STRING = {"type": "string"}


def load_schema_spec(root, files, schema="a.json"):
    spec = {"stages": {"s": {"run": "true"}}, "artifacts": {"x": {"path": "x.json", "schema": schema}}}
    for path, content in (files | {"s.yml": spec}).items():
        (root / "specs" / path).parent.mkdir(parents=True, exist_ok=True)
        (root / "specs" / path).write_text(content if isinstance(content, str) else json.dumps(content))
    return load_spec(root / "specs/s.yml", display_path="specs/s.yml")


def build_array_schema(reference, **keywords):
    return {"items": {"$ref": reference}, **keywords}


STRING_ARRAY_FILES = {
    "pointer": {"a.json": build_array_schema("b.json#/$defs/x"), "b.json": {"$defs": {"x": STRING}}},
    "anchor": {"a.json": build_array_schema("b.json#x"), "b.json": {"$defs": {"y": STRING | {"$anchor": "x"}}}},
    "YAML": {"a.json": build_array_schema("b.yaml"), "b.yaml": "type: string"},
    "escaped name": {"a.json": build_array_schema("b%20%C3%A9.json"), "b é.json": STRING},
    "directories": {
        "a.json": build_array_schema("d/b.json"),
        "d/b.json": {"$ref": "../../common/c.json"},
        "../common/c.json": STRING,
    },
    "cycle": {
        "a.json": build_array_schema("b.json") | {"$defs": {"x": STRING}},
        "b.json": {"$ref": "a.json#/$defs/x"},
    },
    "cycle with ids": {
        "a.json": build_array_schema("b.json") | {"$id": "https://example.com/s/order", "$defs": {"x": STRING}},
        "b.json": {"$id": "https://example.com/s/item", "$ref": "a.json#/$defs/x"},
    },
    "id of another host": {
        "a.json": build_array_schema("d/b.json"),
        "d/b.json": {"$id": "https://example.com/b.json", "$ref": "c.json"},
        "d/c.json": STRING,
    },
    "relative id": {"a.json": build_array_schema("b.json") | {"$id": "/schemas/order"}, "b.json": STRING},
    "draft 4": {
        "a.json": DRAFT_4 | {"$ref": "b.json#/definitions/x"},
        "b.json": {"definitions": {"x": {"items": [STRING]}}},
    },
    "mixed drafts": {"a.json": {"$ref": "b.json"}, "b.json": DRAFT_7 | {"items": [STRING]}},
}


@pytest.mark.parametrize("files", STRING_ARRAY_FILES.values(), ids=STRING_ARRAY_FILES)
def test_referenced_files_are_pinned_and_embedded(tmp_path, files):
    loaded_spec = load_schema_spec(tmp_path / "clone", files)
    artifact = loaded_spec.workflow.artifacts["x"]
    assert artifact == load_schema_spec(tmp_path / "other clone", files).workflow.artifacts["x"]
    assert loaded_spec.files.keys() == {"s.yml", *files}
    (tmp_path / "clone").rename(tmp_path / "moved")
    assert validate_artifact_file(artifact, "x.json", lambda: b'["a"]') == []
    assert validate_artifact_file(artifact, "x.json", lambda: b"[1]") == ['x.json: at /0: 1 is not of type "string"']
    content_schema, root_keywords = embed_content_schema(artifact.schema)
    tool_validator = validator_for(content_schema | root_keywords)
    assert tool_validator.is_valid(["a"]) and not tool_validator.is_valid([1])


def test_inline_schema_references_file_and_keeps_property_order(tmp_path):
    files = {"b.json": {"properties": {"reason": STRING, "answer": STRING}}}
    schema = load_schema_spec(tmp_path, files, {"$ref": "b.json"}).workflow.artifacts["x"].schema
    [definition] = embed_content_schema(schema)[1]["$defs"].values()
    assert list(definition["properties"]) == ["reason", "answer"]


def test_malformed_id_is_spec_error(tmp_path):
    with pytest.raises(SpecError, match="invalid JSON Schema"):
        load_schema_spec(tmp_path, {"b.json": STRING}, {"$id": "http://[x", "$ref": "b.json"})


def test_self_contained_schema_is_unchanged(tmp_path):
    schema = DRAFT_7 | {"$ref": "#/definitions/x", "definitions": {"x": STRING}}
    assert json.dumps(load_schema_spec(tmp_path, {}, schema).workflow.artifacts["x"].schema) == json.dumps(schema)


def test_only_recursive_bundle_is_validated_in_subprocess(tmp_path, monkeypatch):
    monkeypatch.setattr(schema_validation, "_collect_errors_in_subprocess", lambda *_: ["subprocess"])
    for sibling_schema, expected_errors in (STRING, []), (build_array_schema("a.json"), ["x.json: subprocess"]):
        spec = load_schema_spec(tmp_path, {"a.json": build_array_schema("b.json"), "b.json": sibling_schema})
        assert validate_artifact_file(spec.workflow.artifacts["x"], "x.json", lambda: b"[]") == expected_errors


@pytest.mark.parametrize(
    ("reference", "expected_message"),
    [
        ("missing.json", "'missing.json', relative to the spec's directory: no such file"),
        ("../../outside.json", "'outside.json' leads outside the repository"),
        ("%2E%2E/%2E%2E/outside.json", "'outside.json' leads outside the repository"),
        ("/outside.json", "'outside.json' leads outside the repository"),
        ("link.json", "'link.json' leads outside the repository"),
        ("http://127.0.0.1:1/b.json", "'http://127.0.0.1:1/b.json' is a URL"),
        ("broken.json", "specs/broken.json:1:2: not valid JSON"),
        ("misspelled.json", "strng"),
        ("list.json", "invalid JSON Schema"),
        ("b.json#/$defs/x", "'/$defs/x' does not exist"),
        ("bad-id.json", "invalid JSON Schema"),
        ("b c.json", "Invalid URI reference"),
    ],
)
def test_invalid_reference_is_one_error(tmp_path, reference, expected_message):
    (tmp_path / "outside.json").write_text("{}")
    (tmp_path / "repo/specs").mkdir(parents=True)
    (tmp_path / "repo/specs/link.json").symlink_to(tmp_path / "outside.json")
    files = {"b.json": {}, "broken.json": "{", "misspelled.json": {"type": "strng"}, "list.json": [1]}
    files["bad-id.json"] = {"$id": "http://[x"}
    with pytest.raises(SpecError) as exception_info:
        load_schema_spec(tmp_path / "repo", files | {"a.json": build_array_schema(reference)})
    [diagnostic] = exception_info.value.diagnostics
    assert expected_message in str(diagnostic)
