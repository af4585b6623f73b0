"""Tests parsing, resolving and detecting the source from which the workflows install the Action."""

import json
from importlib import metadata

import pytest

from gitflow_zoo.errors import Refused
from gitflow_zoo.scaffold.action_source import (
    ACTION_DIRECTORY,
    ActionSource,
    detect_installed_source,
    parse_action_source,
    resolve_action_source,
)

COMMIT_SHA = "a" * 40


@pytest.mark.parametrize(
    ("source_text", "expected_source"),
    [
        ("acme/zoo@v1.2", "acme/zoo@v1.2"),
        ("acme/zoo@feature/x", "acme/zoo@feature/x"),
        ("git+https://github.com/acme/zoo.git@v1", "acme/zoo@v1"),
        ("https://me:hunter2@github.com/acme/zoo/@v1", "acme/zoo@v1"),
        ("git@github.com:acme/zoo.git@v1", "acme/zoo@v1"),
        ("ssh://git@example.com:2222/acme/zoo.git@v1", "https://example.com/acme/zoo.git@v1"),
        ("https://me:hunter2@example.com:8443/zoo.git?token=x", "https://example.com:8443/zoo.git@HEAD"),
    ],
)
def test_source_is_normalized_and_stripped_of_credentials(source_text, expected_source, tmp_path):
    source = resolve_action_source(source_text, tmp_path)
    assert str(source) == expected_source
    assert parse_action_source(expected_source) == source


@pytest.mark.parametrize(
    ("source_text", "error_pattern"),
    [
        ("", "neither a local directory"),
        ("zoo", "neither a local directory"),
        ("/no/such/directory", "neither a local directory"),
        ("https://[", "neither a local directory"),
        ("acme/zoo", "Specify the version"),
        ("acme/zoo@--all", "not a commit"),
        ("https://example.com/it's.git", "special character"),
        ("dist/gitflow_zoo-0.1.0-py3-none-any.whl", "built package"),
        (".", "does not contain zoo's Action"),
    ],
)
def test_invalid_source_is_rejected(source_text, error_pattern, project):
    with pytest.raises(Refused, match=error_pattern):
        resolve_action_source(source_text, project.path)


def test_clone_resolves_to_origin_once_commit_is_pushed(project, tmp_path):
    project.write_file(f"{ACTION_DIRECTORY}/action.yml", "")
    commit = project.commit_all()
    local_source = ActionSource(project.path.as_uri(), commit)
    assert resolve_action_source(str(project.path), tmp_path) == local_source
    assert resolve_action_source(f"git+{project.path.as_uri()}@main", tmp_path) == local_source

    project.run_git("remote", "add", "origin", "https://me:hunter2@github.com/acme/zoo")
    with pytest.raises(Refused, match=r"origin lacks.*--source acme/zoo@COMMIT"):
        resolve_action_source(str(project.path), tmp_path)
    project.run_git("update-ref", "refs/remotes/origin/main", commit)
    assert resolve_action_source(str(project.path), tmp_path) == ActionSource("acme/zoo", commit)


def test_repository_containing_zoo_uses_own_checkout(project):
    project.write_file(f"{ACTION_DIRECTORY}/action.yml", "")
    project.write_file(f"vendor/zoo/{ACTION_DIRECTORY}/action.yml", "")
    assert resolve_action_source(".", project.path) == ActionSource(".")
    assert resolve_action_source("vendor/zoo", project.path) == ActionSource("./vendor/zoo")


def test_default_source_comes_from_installer_metadata(tmp_path, monkeypatch):
    monkeypatch.setattr(metadata, "distribution", lambda _: metadata.PathDistribution(tmp_path))
    with pytest.raises(Refused, match="built package"):
        detect_installed_source(tmp_path)
    direct_url = {"url": "https://github.com/acme/zoo.git", "vcs_info": {"vcs": "git", "commit_id": COMMIT_SHA}}
    (tmp_path / "direct_url.json").write_text(json.dumps(direct_url))
    assert detect_installed_source(tmp_path) == ActionSource("acme/zoo", COMMIT_SHA)
