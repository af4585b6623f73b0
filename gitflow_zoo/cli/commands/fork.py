"""`zoo fork`."""

import click

from gitflow_zoo.cli import completion, options
from gitflow_zoo.cli.session import exit_with_run_summary, open_zoo


@click.command()
@options.run_argument
@click.option(
    "--from",
    "from_task",
    required=True,
    metavar="TASK",
    shell_complete=completion.complete_task_ids,
    help="The first task to execute again: a stage, an item or a group.",
)
@click.option("--id", "fork_id", metavar="NEW", help="The fork's id: up to 64 of a-z, 0-9, _ and -.")
@click.option(
    "--spec",
    metavar="SPEC",
    shell_complete=completion.complete_spec_names,
    help="Use this spec. Default: the one that RUN stored, without later changes to its file.",
)
@options.params_option
@options.agent_overrides_option
@options.fixtures_option
def fork(
    run: str,
    from_task: str,
    fork_id: str | None,
    spec: str | None,
    params: dict[str, str],
    agent_overrides: dict[str, str],
    fixtures: str | None,
) -> None:
    """Start a local run with the base of RUN and its results before TASK. RUN is not changed.

    A `once` or `post` stage is executed only if --from or a later `zoo rerun` names it.
    """
    with open_zoo() as zoo:
        state = zoo.fork(run, from_task, params, fork_id=fork_id, spec=spec, agents=agent_overrides, fixtures=fixtures)
        state = zoo.sync(state.run)
    exit_with_run_summary(state)
