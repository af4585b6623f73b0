"""Shell completion of commands, specs, runs, tasks and artifacts, without network access."""

from collections.abc import Callable, Iterable

import click
lazy from click.shell_completion import CompletionItem, get_completion_class

from gitflow_zoo.api import Zoo
from gitflow_zoo.cli import console
from gitflow_zoo.errors import ZooError
lazy from gitflow_zoo.spec import loader


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands, specs, runs, tasks and artifacts.

    \b
    In ~/.bashrc:   eval "$(zoo completion bash)"
    In ~/.zshrc:    eval "$(zoo completion zsh)"
    In config.fish: zoo completion fish | source
    """
    completion_class = get_completion_class(shell)
    assert completion_class
    console.print_stdout(completion_class(ctx.find_root().command, {}, "zoo", "_ZOO_COMPLETE").source())


def complete_run_ids(ctx: click.Context, param: click.Parameter, prefix: str) -> list[str]:
    return _filter_by_prefix(prefix, lambda zoo: (run.id for run in zoo.runs()))


def complete_task_ids(ctx: click.Context, param: click.Parameter, prefix: str) -> list[str]:
    return _filter_by_prefix(prefix, lambda zoo: zoo.read(ctx.params["run"], fetch=False).tasks.by_id)


def complete_artifact_names(ctx: click.Context, param: click.Parameter, prefix: str) -> list[str]:
    return _filter_by_prefix(prefix, lambda zoo: zoo.read(ctx.params["run"], fetch=False).workflow.artifacts)


def complete_spec_names(ctx: click.Context, param: click.Parameter, prefix: str) -> list[CompletionItem] | list[str]:
    """Return the spec names that start with `prefix`, or fall back to file completion if there are none."""
    spec_names = _filter_by_prefix(prefix, lambda zoo: (path.stem for path in loader.find_spec_files(zoo.root)))
    return spec_names or [CompletionItem(prefix, type="file")]


def _filter_by_prefix(prefix: str, list_candidates: Callable[[Zoo], Iterable[str]]) -> list[str]:
    """Return the results of `list_candidates` that start with `prefix`, or an empty list on a `ZooError`."""
    try:
        with Zoo() as zoo:
            return [name for name in list_candidates(zoo) if name.startswith(prefix)]
    except ZooError:
        return []
