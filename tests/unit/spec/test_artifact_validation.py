"""Tests the validation of artifact paths and artifact content."""

import pytest

from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec import schema_validation
from gitflow_zoo.spec.artifact_content import parse_artifact_file, validate_artifact_file
from gitflow_zoo.spec.artifact_paths import get_forbidden_path_reason, render_artifact_paths
from gitflow_zoo.spec.model import Artifact


def get_validation_errors(content, schema=None, path="a.json", paths=("a.json",)):
    return validate_artifact_file(Artifact(paths=paths, schema=schema), path, lambda: content)


@pytest.mark.parametrize("path", ["/a", "a/../../b", "a/.GIT/x", ".Github/x", "./ZOO.yml", "Specs/a.YAML", "a\nb"])
def test_forbidden_path_has_reason(path):
    assert get_forbidden_path_reason(path)


def test_ordinary_paths_are_allowed():
    paths = ["./", ".gitignore", "a/.github/x", "a/zoo.yml", "specs/x/a.yml", "é 日.md"]
    assert not any(map(get_forbidden_path_reason, paths))


def test_rendered_paths_are_normalized():
    artifact = Artifact(paths=("{{ params.d }}/x/", "./"))
    assert render_artifact_paths(artifact, {"params": {"d": "./a/"}}) == ("a/x/", "./")


@pytest.mark.parametrize("item", ["..", "../x", "", ".", ".git"])
def test_item_cannot_escape_artifact_directory(item):
    with pytest.raises(TaskError):
        render_artifact_paths(Artifact(paths=("out/{{ item }}/",), per_item=True), {"item": item})


@pytest.mark.parametrize(
    "content", [b"", b"NaN", b"1e999", b'{"a":1,"a":2}', b'"\\ud800"', b"\xff", b"[" * 101 + b"]" * 101]
)
def test_invalid_or_ambiguous_json_is_rejected(content):
    assert get_validation_errors(content)[0].startswith("a.json")
    with pytest.raises(TaskError):
        parse_artifact_file("a.json", content)


def test_byte_order_mark_is_ignored():
    assert parse_artifact_file("a.JSON", b"\xef\xbb\xbf[1]") == [1]
    assert parse_artifact_file("a.md", b"\xef\xbb\xbfa\r\n") == "a\n"


def test_only_files_that_require_json_validation_are_read():
    assert get_validation_errors(None, {"type": "array"}, "d/a.md", ("d/",)) == []
    assert get_validation_errors(None, None, "tsconfig.json", ("./",)) == []
    assert get_validation_errors(b"1", {"type": "array"}, "a.txt", ("a.txt",))


@pytest.mark.parametrize(("element_count", "expected_error_count"), [(50, 11), (150_000, 1)])
def test_schema_errors_have_location_and_are_limited_in_number(element_count, expected_error_count):
    errors = get_validation_errors(str([1] * element_count).encode(), {"items": {"type": "string"}})
    assert (len(errors), errors[0]) == (expected_error_count, 'a.json: at /0: 1 is not of type "string"')


def test_recursive_schema_validates_within_timeout(monkeypatch):
    monkeypatch.setattr(schema_validation, "MAX_VALIDATION_SECONDS", 1)
    recursive_schema = {"type": "array", "items": {"$ref": "#"}}
    assert get_validation_errors(b"[[]]", recursive_schema) == []
    exponential_schema = {"anyOf": [recursive_schema, recursive_schema | {"minItems": 1}]}
    assert "too much time" in get_validation_errors(b"[" * 60 + b"1" + b"]" * 60, exponential_schema)[0]
