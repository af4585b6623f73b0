"""Reading, checking and writing a repository's generated workflow files.

A file's header records its Action source and a digest of the rest as zoo generated it. A file is edited if its
content no longer matches that digest, and outdated only if zoo would now generate different content.
"""

import hashlib
import re
from pathlib import Path

from msgspec import Struct

from gitflow_zoo.core.actions_names import ENGINE_WORKFLOW_FILE, RELAY_WORKFLOW_FILE, SWEEP_WORKFLOW_FILE
from gitflow_zoo.engine.operations.dispatch_inputs import get_form_filename
from gitflow_zoo.errors import Refused
from gitflow_zoo.scaffold.action_source import ActionSource, parse_action_source
from gitflow_zoo.scaffold.job_requirements import collect_job_requirements, collect_shard_requirements
from gitflow_zoo.scaffold.workflow_templates import (
    read_relay_workflow,
    render_engine_workflow,
    render_spec_workflow,
    render_sweep_workflow,
)
from gitflow_zoo.spec import loader
from gitflow_zoo.spec.agent_catalog import load_catalog
from gitflow_zoo.spec.model import Workflow

WORKFLOWS_DIRECTORY = ".github/workflows"

_HEADER_PATTERN = re.compile(r"# Written by `zoo init( --source \S+)?`, which .*\n# zoo: (\S+) ([0-9a-f]{12})\n")


class GeneratedWorkflow(Struct, frozen=True):
    """The header of a generated workflow file, and whether the file was edited since."""

    source: ActionSource
    is_source_explicit: bool
    """True if `source` came from `--source`. It then persists until another `--source` replaces it."""
    digest: str
    is_edited: bool


def load_repository_specs(root: Path) -> list[Workflow]:
    return [
        loader.load_spec(path, display_path=path.relative_to(root).as_posix()).workflow
        for path in loader.find_spec_files(root)
    ]


def read_generated_workflows(root: Path) -> dict[str, GeneratedWorkflow]:
    """Return the workflows that `zoo init` generated, keyed by filename, with the engine workflow first."""
    workflows = {}
    paths = (root / WORKFLOWS_DIRECTORY).glob("zoo-*.yml")
    for path in sorted(paths, key=lambda path: (path.name != ENGINE_WORKFLOW_FILE, path.name)):
        text = path.read_text("utf-8-sig", "replace")
        if header := _HEADER_PATTERN.search(text):
            is_edited = _compute_digest(text[: header.start()] + text[header.end() :]) != header[3]
            source = parse_action_source(header[2])
            workflows[path.name] = GeneratedWorkflow(source, bool(header[1]), header[3], is_edited)
    return workflows


def describe_outdated_workflows(root: Path) -> list[str]:
    """Return a message for each workflow file that is missing, outdated or has no spec.

    The list is empty if `zoo init` has never run, or if the expected workflows cannot be generated.
    """
    existing_workflows = read_generated_workflows(root)
    if not existing_workflows:
        return []
    try:
        expected_workflows = _render_expected_workflows(root, next(iter(existing_workflows.values())).source)
    except Refused:
        return []  # Spec errors are reported by spec validation.
    messages = []
    for name in sorted(expected_workflows.keys() | existing_workflows.keys()):
        existing, expected_text = existing_workflows.get(name), expected_workflows.get(name)
        if not (existing and expected_text and existing.digest == _compute_digest(expected_text)):
            problem = "has no spec" if expected_text is None else "is out of date" if existing else "is missing"
            fix = (
                "It has your edits: delete it, run `zoo init`, and redo them"
                if existing and existing.is_edited
                else "Run `zoo init`"
            )
            messages.append(f"{WORKFLOWS_DIRECTORY}/{name} {problem}. {fix}.")
    return messages


def write_workflow_files(root: Path, source: ActionSource, *, is_source_explicit: bool) -> dict[str, str]:
    """Create, update and delete workflow files to match the specs, without changing any that the user edited.

    Return a mapping from each path that was out of date to `wrote`, `removed` or `kept`.
    """
    expected_workflows, existing_workflows = _render_expected_workflows(root, source), read_generated_workflows(root)
    command = f"zoo init --source {source}" if is_source_explicit else "zoo init"
    changes = {}
    for name in sorted(expected_workflows.keys() | existing_workflows.keys()):
        path = root / WORKFLOWS_DIRECTORY / name
        existing, expected_text = existing_workflows.get(name), expected_workflows.get(name)
        is_current = existing and expected_text and existing.digest == _compute_digest(expected_text)
        has_user_content = existing.is_edited if existing else path.exists()
        if has_user_content:
            if not is_current:
                changes[name] = "kept"
        elif expected_text is None:
            path.unlink()
            changes[name] = "removed"
        elif existing != GeneratedWorkflow(source, is_source_explicit, _compute_digest(expected_text), is_edited=False):
            header = (
                f"# Written by `{command}`, which refreshes it until you edit it.\n"
                f"# zoo: {source} {_compute_digest(expected_text)}\n"
            )
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(header + expected_text, "utf-8")
            changes[name] = "wrote"
    return {f"{WORKFLOWS_DIRECTORY}/{name}": change for name, change in changes.items()}


def _render_expected_workflows(root: Path, source: ActionSource) -> dict[str, str]:
    specs, catalog = load_repository_specs(root), load_catalog(root)
    spec_workflows = {
        get_form_filename(spec.id): render_spec_workflow(spec, collect_job_requirements([spec], catalog), source)
        for spec in specs
    }
    if len(spec_workflows) < len(specs):
        raise Refused("Two specs have the same id, so their workflows would collide. Rename one of their files.")
    engine_workflow = render_engine_workflow(
        collect_job_requirements(specs, catalog), collect_shard_requirements(specs, catalog), source
    )
    return spec_workflows | {
        ENGINE_WORKFLOW_FILE: engine_workflow,
        RELAY_WORKFLOW_FILE: read_relay_workflow(),
        SWEEP_WORKFLOW_FILE: render_sweep_workflow(specs, source),
    }


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.rstrip().encode()).hexdigest()[:12]
