"""Starting a run as a trigger would, and superseding it, without an event's payload."""

from gitflow_zoo.automation.supersession import supersede_open_run
from gitflow_zoo.core import events as ev
from gitflow_zoo.core.trigger_event import TriggerEvent
from gitflow_zoo.engine.plan_builder import PlanBuilder


def start_triggered_run(project, event, pull=None, *, run="r1", name="flow", should_sync=True):
    """Start the spec `name` on the head of `pull`, or else on the tip of `main`."""
    forge, branch = getattr(project, "forge", "local"), pull.branch if pull else "main"
    with project.open_zoo() as zoo:
        context = zoo.run_repository.create_context(run, is_hosted=forge != "local")
        plan = PlanBuilder(zoo.store, True, allow_untracked_files=True).build_plan(
            name, {}, context.branches.fetch_base_branch(branch)
        )
        context.journal.initialize_state(
            ev.RunStarted(run=run, forge=forge, base_branch=branch, trigger="event", event=event, pull=pull, plan=plan)
        )
        context.journal.save_events(durable=True)
        return zoo.sync(run) if should_sync else context.state


def supersede_run(project, commit, paths=(), pull=None, *, run="r1"):
    """Report Bob's push of `commit`, and return whether it superseded the run."""
    event = TriggerEvent(type="pull_request" if pull else "push", actor="bob", paths=tuple(paths))
    with project.open_zoo() as zoo:
        assert zoo.run_repository.find_run(run).branches.fetch_revision(commit)
        return supersede_open_run(zoo, run, commit, event, pull)
