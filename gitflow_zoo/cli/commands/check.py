"""`zoo check` and `zoo schema`."""

import os
import sys
from pathlib import Path

import click

from gitflow_zoo.api import Zoo
from gitflow_zoo.cli import completion, console
from gitflow_zoo.errors import Refused
from gitflow_zoo.spec import loader
from gitflow_zoo.spec.agent_catalog import load_catalog, select_agent_for_role
from gitflow_zoo.spec.agent_config import AgentCatalog
from gitflow_zoo.spec.event_requirements import describe_unusable_triggers
from gitflow_zoo.spec.model import Workflow
from gitflow_zoo.views import terminal
from gitflow_zoo.views.escaping import sanitize_line
from gitflow_zoo.views.formatting import format_count
lazy from gitflow_zoo.scaffold.workflow_files import describe_outdated_workflows
lazy from gitflow_zoo.spec.editor_schemas import build_catalog_schema, build_spec_schema


@click.command()
@click.argument("specs", metavar="[SPEC]...", nargs=-1, shell_complete=completion.complete_spec_names)
def check(specs: tuple[str, ...]) -> None:
    """Validate specs, by default all in specs/, and that zoo.yml has an agent for each role.

    Every problem is listed with its location and its fix; in GitHub Actions, also as an annotation.
    Outdated workflow files are reported, but do not fail the check.
    """
    root, paths = _resolve_spec_paths(specs)
    if not paths:
        raise Refused("There is no spec in specs/. Name a file, or copy an example with `zoo init --example NAME`.")
    catalog = _try_load_catalog(root)
    if not all([catalog is not None, *(_validate_spec(path, root, catalog) for path in paths)]):
        sys.exit(2)
    if catalog and not specs:
        workflows = (loader.load_spec(path).workflow for path in paths)
        spec_roles = {role for workflow in workflows for role in workflow.roles} if catalog.roles else set()
        for role in sorted(catalog.roles.keys() - spec_roles - {"chat"}):
            console.print_warning(f"zoo.yml assigns the role {role}, which no spec in specs/ has.")
        for message in describe_outdated_workflows(root):
            console.print_warning(message)


def _resolve_spec_paths(specs: tuple[str, ...]) -> tuple[Path, list[Path]]:
    """Return the root directory and the paths of `specs`. File paths are also accepted outside a repository."""
    try:
        with Zoo() as zoo:
            return zoo.root, [zoo.resolve_spec_path(spec) for spec in specs] or loader.find_spec_files(zoo.root)
    except Refused:
        if specs and all(map(os.path.isfile, specs)):
            return Path.cwd(), list(map(Path, specs))
        raise


def _try_load_catalog(root: Path) -> AgentCatalog | None:
    """Return the agent catalog, or print the error and return None if zoo.yml is invalid."""
    try:
        return load_catalog(root)
    except Refused as error:
        console.print_error(error)
        return None


def _validate_spec(path: Path, root: Path, catalog: AgentCatalog | None) -> bool:
    """Validate the spec at `path` and its role assignments, print the result, and return True if it is valid."""
    display_path = console.format_display_path(path, root)
    try:
        workflow = loader.load_spec(path, display_path=display_path).workflow
    except Refused as error:
        console.print_error(error)
        return False
    if messages := list(describe_unusable_triggers(workflow)):
        console.print_error(Refused("\n".join(messages)), display_path)
        return False
    if catalog:
        roles = _list_agent_roles(workflow)
        # A list, not a generator, so that every role's error is printed.
        results = [_validate_role_assignment(workflow, role, catalog, display_path) for role in roles]
        if not all(results):
            return False
    gate_count = sum(bool(stage.gate) for stage in workflow.stages.values())
    counts = f"{format_count(len(workflow.stages), 'stage')}, {format_count(gate_count, 'gate')}"
    symbol = terminal.colorize_text(*terminal.STATUS_SYMBOLS["done"])
    console.print_stdout(f"{symbol} {sanitize_line(display_path)}: ok ({counts})")
    return True


def _list_agent_roles(workflow: Workflow) -> list[str]:
    """Return the agent roles that a stage or a gate of `workflow` uses."""
    used_roles = {stage.role for stage in workflow.stages.values()}
    used_roles |= {gate.approver for gate in workflow.gates.values()}
    return [name for name, role in workflow.roles.items() if role.kind == "agent" and name in used_roles]


def _validate_role_assignment(workflow: Workflow, role: str, catalog: AgentCatalog, display_path: str) -> bool:
    """Return True if `catalog` has an agent for `role`. Otherwise print the error and return False."""
    try:
        select_agent_for_role(catalog, workflow, role)
    except Refused as error:
        console.print_error(error, display_path)
        return False
    return True


@click.command()
@click.argument("kind", type=click.Choice(["spec", "catalog"]), default="spec")
def schema(kind: str) -> None:
    """Print the JSON Schema of specs or, for `catalog`, of zoo.yml.

    Saved to a file, it gives an editor completion and checks as you type.
    """
    console.print_json([build_spec_schema() if kind == "spec" else build_catalog_schema()], indent=2)
