"""`zoo run` and `zoo dispatch`."""

import sys
from functools import partial

import click

from gitflow_zoo.api import Zoo, select_forge
from gitflow_zoo.cli import console, options
from gitflow_zoo.cli.session import exit_with_run_summary, open_zoo
from gitflow_zoo.cli.upload_consent import call_with_upload_consent, upload_files_option
from gitflow_zoo.core.values import ForgeName
from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.model import Param
from gitflow_zoo.views import terminal
from gitflow_zoo.views.blockers import SuggestedCommand
from gitflow_zoo.views.escaping import sanitize_line
lazy from gitflow_zoo.spec import params
lazy from gitflow_zoo.spec.params import parse_param_value
lazy from gitflow_zoo.views.dry_run import render_dry_run

_run_id_option = click.option("--id", "run_id", metavar="RUN", help="The run's id: up to 64 of a-z, 0-9, _ and -.")
_issue_option = click.option(
    "--issue", type=click.IntRange(1), metavar="NUMBER", help="Supply this issue as run.issue."
)
_pull_option = click.option(
    "--pull",
    type=click.IntRange(1),
    metavar="NUMBER",
    help="Supply this pull request as run.pull, and start from its head.",
)


@click.command()
@options.spec_argument
@options.params_option
@_run_id_option
@_issue_option
@_pull_option
@options.forge_option
@options.github_option
@click.option("--shared", is_flag=True, help="Execute the run on origin: a bare repository with `zoo hooks install`.")
@upload_files_option
@options.fixtures_option
@click.option("--no-cache", is_flag=True, help="Reuse nothing from earlier runs. Later runs still reuse this one.")
@click.option("--dry-run", is_flag=True, help="Show the order, agents, gates and prompts. Call and write nothing.")
def run(
    spec: str,
    params: dict[str, str],
    run_id: str | None,
    issue: int | None,
    pull: int | None,
    forge: ForgeName | None,
    github: bool,
    shared: bool,
    upload_files: bool,
    fixtures: str | None,
    no_cache: bool,
    dry_run: bool,
) -> None:
    """Start a run here, from HEAD, and continue until it ends or needs a person.

    SPEC is a file, which need not be committed, or the id of one in specs/. On a terminal, missing
    params are asked for.
    """
    forge = select_forge(forge, github, shared)
    with open_zoo() as zoo:
        params = _prompt_missing_params(zoo, spec, params)
        if dry_run:
            preview = zoo.preview(spec, params)
            console.print_stdout(
                render_dry_run(preview.workflow, preview.agents, preview.prompts, preview.agent_errors, preview.items)
            )
            return
        start_run = partial(
            zoo.start,
            spec,
            params,
            run=run_id,
            forge=forge,
            shared=shared,
            issue=issue,
            pull=pull,
            fixtures=fixtures,
            no_cache=no_cache,
        )
        state = zoo.sync(call_with_upload_consent(start_run, upload_files).run)
    exit_with_run_summary(state)


@click.command()
@options.spec_argument
@options.params_option
@_run_id_option
@_issue_option
@_pull_option
def dispatch(spec: str, params: dict[str, str], run_id: str | None, issue: int | None, pull: int | None) -> None:
    """Start a run in GitHub Actions, as its "Run workflow" button does.

    The spec and the workflows that `zoo init` wrote must have been pushed.
    """
    with open_zoo() as zoo:
        started_run_id, url = zoo.dispatch(
            spec, _prompt_missing_params(zoo, spec, params), run_id, issue=issue, pull=pull
        )
    suggestion = SuggestedCommand("show the status", "status")
    status_command = suggestion.format_for_shell(console.get_program_invocation(), started_run_id)
    bold_run_id = terminal.colorize_text(started_run_id, terminal.BOLD)
    console.print_stdout(f"{bold_run_id} is starting in GitHub Actions.\n  {sanitize_line(url)}")
    console.print_stdout(f"  {terminal.colorize_text(status_command, terminal.CYAN)}  # once its job has begun")


def _prompt_missing_params(zoo: Zoo, spec: str, provided_params: dict[str, str]) -> dict[str, str]:
    """Return `provided_params` plus, on a terminal, the user's answers for the params that are missing."""
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return provided_params
    workflow = zoo.load(spec)
    # Do not prompt if a param name is unknown: the engine will reject it, and the answers would be lost.
    are_names_known = provided_params.keys() <= workflow.params.keys()
    missing_names = params.find_missing_params(workflow, provided_params) if are_names_known else []
    return provided_params | {name: _prompt_param(name, workflow.params[name]) for name in missing_names}


def _prompt_param(name: str, param: Param) -> str:
    """Prompt for the param `name` until the answer is valid, and return the answer unparsed."""
    bounds = [f"{label} {limit}" for label, limit in (("from", param.min), ("up to", param.max)) if limit is not None]
    hints_by_type = {"boolean": "yes, no", "file": "a file's path"}
    hint = ", ".join(param.options) or " ".join(bounds) or hints_by_type.get(param.type)
    if param.description:
        console.print_stderr(terminal.colorize_text(sanitize_line(param.description), terminal.DIM))
    while True:
        answer: str = click.prompt(sanitize_line(f"{name} ({hint})" if hint else name), err=True)
        try:
            parse_param_value(name, param, answer)
        except Refused as error:
            console.print_error(error)
        else:
            return answer
