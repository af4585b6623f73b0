"""Reads the events and the actions of zoo's workflows from the default branch, with any edits that users made."""

import base64
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import quote

import msgspec
import yaml

from gitflow_zoo.forge.github.settings_reader import SettingsReader

_WORKFLOWS_DIRECTORY = ".github/workflows"


class WorkflowContent(msgspec.Struct, frozen=True):
    events: frozenset[str]
    actions: frozenset[str]
    """The `uses` of its steps, such as `actions/checkout@v7`, except those of the repository itself."""


class _Step(msgspec.Struct):
    uses: str = ""


class _Job(msgspec.Struct):
    steps: list[_Step] = []


class _WorkflowDocument(msgspec.Struct):
    on: str | list[str] | dict[str, Any]
    jobs: dict[str, _Job]


def fetch_workflow_contents(reader: SettingsReader) -> dict[str, WorkflowContent | None]:
    """Return the content of each `zoo-*.yml` by its path. It is None if the file cannot be read or parsed."""
    entries = reader.fetch_value(f"contents/{_WORKFLOWS_DIRECTORY}")
    if not isinstance(entries, list):
        return {_WORKFLOWS_DIRECTORY: None}
    paths = [entry["path"] for entry in entries if entry["type"] == "file" and fnmatchcase(entry["name"], "zoo-*.yml")]
    return {path: _parse_workflow(reader.fetch_value(f"contents/{quote(path)}") or {}) for path in paths}


def _parse_workflow(response: dict[str, Any]) -> WorkflowContent | None:
    try:
        # `BaseLoader` keeps every scalar a string. The others read the key `on` as a boolean.
        parsed_yaml = yaml.load(base64.b64decode(response.get("content", "")), yaml.BaseLoader)
        document = msgspec.convert(parsed_yaml, _WorkflowDocument)
    except yaml.YAMLError, msgspec.ValidationError, RecursionError:
        return None
    actions = (step.uses for job in document.jobs.values() for step in job.steps)
    return WorkflowContent(
        events=frozenset([document.on] if isinstance(document.on, str) else document.on),
        actions=frozenset(action for action in actions if action and not action.startswith(("./", "$/", "docker:"))),
    )
