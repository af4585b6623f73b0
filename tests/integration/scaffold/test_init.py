"""Tests `zoo init`: copying examples and selecting the Action's source."""

import re

import pytest

from gitflow_zoo.cli.commands import init
from gitflow_zoo.errors import Refused
from gitflow_zoo.scaffold import examples
from gitflow_zoo.scaffold.action_source import ActionSource
from gitflow_zoo.scaffold.workflow_files import load_repository_specs, read_generated_workflows


def read_engine_workflow_source(project):
    return str(read_generated_workflows(project.path)["zoo-engine.yml"].source)


def raise_no_source(root):
    """Fail as `detect_installed_source` does when zoo was installed from a wheel."""
    raise Refused("No source.")


@pytest.mark.parametrize("example_name", examples.list_example_names())
def test_example_is_copied_completely_and_gets_workflow(project, example_name):
    project.run_cli("init", "--source", "acme/zoo@v1", "--example", example_name)
    used_names = ["test_loop"] if example_name in ("feature", "fix") else []
    assert [spec.id for spec in load_repository_specs(project.path)] == [example_name, *used_names]
    assert f"zoo-{example_name}.yml" in read_generated_workflows(project.path)
    specs_directory = project.path / "specs"
    copied_paths = {path.relative_to(specs_directory) for path in project.path.glob("specs/**/*") if path.is_file()}
    example_files = examples.list_example_files(example_name)
    assert copied_paths == {path.relative_to(examples.EXAMPLES_DIRECTORY) for path in example_files}


def test_edited_example_is_not_overwritten(project):
    project.write_spec("release_notes")
    original_text = (project.path / "specs/release_notes.yml").read_text()
    assert "kept specs/release_notes.yml" in project.run_cli("init", "--source=acme/zoo@v1", "--example=release_notes")
    assert (project.path / "specs/release_notes.yml").read_text() == original_text


@pytest.mark.parametrize(
    ("source", "example", "extra_yaml", "error_pattern"),
    [
        ("acme/zoo@v1", "../x", "", "Choose one of: .*release_notes"),
        ("nowhere", "release_notes", "", "Give --source"),
        ("acme/zoo@v1", "release_notes", "stagse: {}", "specs/notes.yml:7"),
    ],
)
def test_failed_init_changes_no_files(project, source, example, extra_yaml, error_pattern):
    project.write_spec(extra_yaml=extra_yaml)
    project.commit_all()
    output = project.run_cli("init", "--source", source, "--example", example, expected_exit_code=2)
    assert re.search(error_pattern, output)
    assert project.run_git("status", "--porcelain") == ""


def test_explicit_source_is_kept_and_detected_source_follows_upgrades(project, monkeypatch):
    for detected_source, expected_source in [
        (ActionSource("acme/zoo", "v1"), "acme/zoo@v1"),
        (ActionSource("acme/zoo", "v2"), "acme/zoo@v2"),
        (ActionSource("file:///home/me/zoo", "v3"), "acme/zoo@v2"),
    ]:
        monkeypatch.setattr(init, "detect_installed_source", lambda root, source=detected_source: source)
        project.run_cli("init")
        assert read_engine_workflow_source(project) == expected_source
    project.run_cli("init", "--source", "acme/fork@v1")
    monkeypatch.setattr(init, "detect_installed_source", lambda root: ActionSource("acme/zoo", "v4"))
    assert "up to date" in project.run_cli("init")
    assert read_engine_workflow_source(project) == "acme/fork@v1"


def test_example_is_copied_without_detectable_source(project, monkeypatch):
    monkeypatch.setattr(init, "detect_installed_source", raise_no_source)
    assert "No source." in project.run_cli("init", expected_exit_code=2)
    assert "No workflows were written" in project.run_cli("init", "--example", "release_notes")
    assert (project.path / "specs/release_notes/write.py").is_file()
    assert not (project.path / ".github").exists()
