"""Tests artifacts that are YAML or JSON with comments."""

import json

import pytest

from gitflow_zoo.spec.artifact_content import parse_artifact_file, validate_artifact_file
from gitflow_zoo.spec.model import Artifact

COMMENTED_JSON = b'{\n  // Why.\n  "url": "http://a/*b*/", /* more */\n  "list": [1,],\n}\n'


def validate_file(path, content, schema=None, *, artifact_path=None, base_content=b""):
    artifact = Artifact(paths=(artifact_path or path,), schema=schema)
    return validate_artifact_file(artifact, path, lambda: content, lambda: base_content)


def test_yaml_has_core_schema_types():
    content = b"on: [no, 2027-01-08, 12:30, 1_000]\nbase: &b {n: 1e3, 200: true}\nc: {<<: *b}\n"
    base = {"n": 1000.0, "200": True}
    expected_value = {"on": ["no", "2027-01-08", "12:30", "1_000"], "base": base, "c": base}
    assert parse_artifact_file("a.yml", content, is_yaml=True) == expected_value
    assert validate_file("a.YML", content, {"const": expected_value}) == []


def test_yaml_artifact_may_hold_any_json():
    value = {"k" * 2000: "\x7f\x00"}
    assert validate_file("a.yaml", json.dumps(value, indent="\t", ensure_ascii=False).encode(), {"const": value}) == []


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        ("- a\n- 1", 'a.yaml: at /1: 1 is not of type "string"'),
        ("a: [", "not valid YAML"),
        ("a: 1\na: 2", "a.yaml:2:1: the key 'a' is already on line 1"),
        ("a\n---\nb", "a second YAML document"),
        ("- !custom a", "unknown tag"),
        ("- .nan", "JSON has no number"),
        ("- " * 101, "nested more than 100 deep"),
        ("- &a0 a\n" + "".join(f"- &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)), "aliases are expanded"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_yaml_is_reported(content, expected_error):
    assert expected_error in validate_file("a.yaml", content.encode(), {"items": {"type": "string"}})[0]


def test_yaml_file_is_not_parsed_without_schema_or_in_directory():
    assert validate_file("a.yaml", b"a: [") == []
    assert validate_file("d/a.yaml", b"a: [", {"type": "array"}, artifact_path="d/") == []


@pytest.mark.parametrize(
    "path", ["d/tsconfig.json", "d/tsconfig.app.json", "d/.vscode/settings.json", "d/devcontainer.json", "d/a.jsonc"]
)
def test_configuration_file_may_have_comments(path):
    assert validate_file(path, COMMENTED_JSON) == validate_file(path, COMMENTED_JSON, artifact_path="d/") == []
    assert validate_file(path, COMMENTED_JSON, {"const": {"url": "http://a/*b*/", "list": [1]}}) == []


@pytest.mark.parametrize("content", [b"{a: 1}", b"['a']", b"[1 2]", b"[NaN]", b"[1", b"[" * 101 + b"]" * 101])
def test_broken_configuration_file_is_rejected(content):
    assert validate_file("tsconfig.json", b"// Why.\n" + content)[0].startswith("tsconfig.json:")


def test_error_in_commented_json_has_location():
    assert validate_file("tsconfig.json", '// é\n["é" 2]'.encode())[0].startswith("tsconfig.json:2:6: not valid JSON")


@pytest.mark.parametrize(("base_content", "is_valid"), [(b"", False), (b"{}", False), (b"{", False), (b"{} //", True)])
def test_ordinary_json_may_have_comments_only_if_base_version_has(base_content, is_valid):
    assert (validate_file("settings.json", COMMENTED_JSON, base_content=base_content) == []) == is_valid
