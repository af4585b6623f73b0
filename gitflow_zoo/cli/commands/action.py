"""`zoo action`: the entry point of the GitHub Action."""

import os

import click

from gitflow_zoo.automation.actions_job import ActionsJob
from gitflow_zoo.automation.run_series import get_run_id_prefix
from gitflow_zoo.cli import console
from gitflow_zoo.cli.session import exit_with_run_summary, open_zoo
from gitflow_zoo.views.escaping import sanitize_text


@click.command("action", hidden=True)
@click.option("--spec", default="", help="The spec that this workflow was generated for.")
@click.option("--run", default="", help="The run to start or, without --spec, to sync. With neither, sweep all runs.")
@click.option("--shard", default="", help="The shard of the run that this job executes.")
@click.option("--matrix", type=bool, default=False, help="Whether this workflow has a job for shards.")
def action_command(spec: str, run: str, shard: str, matrix: bool) -> None:
    """Run the zoo step of a GitHub Actions job."""
    # GitHub Actions passes an unset secret or variable as an empty string.
    for name in [name for name, value in os.environ.items() if not value]:
        del os.environ[name]
    with open_zoo() as zoo:
        job = ActionsJob(zoo, os.environ, has_matrix=matrix)
        if spec and job.is_trigger_event:
            console.print_stdout(sanitize_text(job.fire_trigger(spec)))
        elif spec:
            run_id = run.strip() or f"{get_run_id_prefix(spec)}-{os.environ.get('GITHUB_RUN_ID', '')}"
            exit_with_run_summary(job.start_or_resume_run(spec, run_id))
        elif shard:
            message = job.execute_shard(run.strip(), shard)
            console.exit_stack.close()
            console.print_stdout(sanitize_text(message))
        elif run:
            exit_with_run_summary(job.sync_run(run.strip()))
        else:
            for run_id in job.sweep_runs():
                console.print_stdout(f"Woke the engine for {run_id}.")
