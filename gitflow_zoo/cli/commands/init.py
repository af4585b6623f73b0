"""`zoo init`."""

from pathlib import Path

import click

from gitflow_zoo.api import Zoo
from gitflow_zoo.cli import console
from gitflow_zoo.errors import Refused
from gitflow_zoo.scaffold import examples
from gitflow_zoo.scaffold.action_source import ActionSource, detect_installed_source, resolve_action_source
from gitflow_zoo.scaffold.workflow_files import load_repository_specs, read_generated_workflows, write_workflow_files
from gitflow_zoo.spec.event_requirements import find_unmet_requirement
from gitflow_zoo.spec.loader import load_spec
from gitflow_zoo.views.escaping import sanitize_text


@click.command("init")
@click.option(
    "--source",
    metavar="SOURCE",
    help="Where the workflows get zoo: OWNER/REPO@COMMIT, a git URL or a clone. Default: where this copy came from.",
)
@click.option("--example", metavar="NAME", help="Also copy this shipped spec, with its files, into specs/.")
def init_command(source: str | None, example: str | None) -> None:
    """Write or refresh the GitHub Actions workflows.

    It is safe to repeat, and it never changes a file that you have edited.
    """
    with Zoo() as zoo:
        root = zoo.root
    if example is not None:
        examples.list_example_files(example)  # Raises for an unknown example.
    load_repository_specs(root)  # Raises for an invalid spec before any file is written.
    try:
        if source is not None:
            action_source, is_source_explicit = resolve_action_source(source, root), True
        else:
            action_source, is_source_explicit = _resolve_default_source(root)
    except Refused as error:
        if source is not None or example is None:
            raise
        _print_changes(examples.copy_example(example, root))
        _print_hint(f"No workflows were written, and only GitHub needs them. {error}")
    else:
        example_changes = examples.copy_example(example, root) if example else {}
        workflow_changes = write_workflow_files(root, action_source, is_source_explicit=is_source_explicit)
        _print_changes(example_changes | workflow_changes)
        if action_source.is_file_url:
            _print_hint(
                f"Only a runner on this machine can fetch zoo from {action_source.location}. "
                "For GitHub's runners, push that clone to a remote and run `zoo init --source OWNER/REPO@COMMIT`."
            )
        _print_hint("For GitHub: commit, push to the default branch, and run `zoo doctor`.")
    if example:
        requirement = find_unmet_requirement(load_spec(examples.list_example_files(example)[0]).workflow, (), True)
        if requirement is None or requirement.fields != ("event",):
            option = f" --{requirement.fields[0]} NUMBER" if requirement else ""
            _print_hint(f"To try it here: `zoo run {example}{option}`.")


def _resolve_default_source(root: Path) -> tuple[ActionSource, bool]:
    """Return the source to use without `--source`, and whether an earlier `--source` selected it."""
    existing_workflow = next(iter(read_generated_workflows(root).values()), None)
    if existing_workflow and existing_workflow.is_source_explicit:
        return existing_workflow.source, True
    try:
        installed_source = detect_installed_source(root)
    except Refused:
        if existing_workflow is None:
            raise
        return existing_workflow.source, False
    # One user's local clone must not replace a source that all runners can fetch.
    if existing_workflow and installed_source.is_file_url and not existing_workflow.source.is_file_url:
        return existing_workflow.source, False
    return installed_source, False


def _print_changes(changes: dict[str, str]) -> None:
    for path, change in changes.items():
        hint = ": it differs from zoo's version. To get that, delete it and run this again" if change == "kept" else ""
        console.print_stdout(sanitize_text(f"{change} {path}{hint}"))
    if not changes:
        console.print_stdout("Everything is up to date.")


def _print_hint(text: str) -> None:
    console.print_stderr(console.format_cli_message(text))
