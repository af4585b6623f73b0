"""Creation of a fork: a local run that takes its base and its earlier results from another run."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.experiments import Fixtures, ForkSource
from gitflow_zoo.core.rules.fork_scope import find_affected_stages
from gitflow_zoo.core.rules.run_commands import find_task
from gitflow_zoo.core.signals import RunPlan
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.engine.catalog_lookup import resolve_catalog_directory
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.experiments.fixture_import import import_fixtures
from gitflow_zoo.engine.operations.start_run import create_unused_context, require_runnable_workflow, save_first_batch
from gitflow_zoo.engine.plan_builder import rebuild_plan
from gitflow_zoo.engine.reviews.approver_checks import require_resolvable_approvers
from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.agent_catalog import load_catalog
from gitflow_zoo.spec.agent_overrides import apply_agent_overrides
from gitflow_zoo.spec.diagnostics import format_name_list, quote_value
from gitflow_zoo.spec.model import Workflow


def create_fork(
    source: RunContext,
    from_task: str,
    params: Mapping[str, str],
    *,
    fork_id: str | None,
    spec: str | None,
    agents_by_role: Mapping[str, str],
    fixtures_directory: Path | None,
) -> RunContext:
    """Create the ledger of a fork of `source`, and return its context. Its syncs import the results that it keeps."""
    source_state, store = source.state, source.store
    source.branches.fetch_history()
    is_from_hosted_run = source_state.has_hosted_forge or source_state.start_event.is_fork_of_hosted_run
    plan = rebuild_plan(source, spec, params, is_fork_of_hosted_run=is_from_hosted_run)
    catalog = load_catalog(resolve_catalog_directory(store))
    plan = replace(plan, workflow=apply_agent_overrides(plan.workflow, agents_by_role, catalog))
    first_task_id = _resolve_first_task_id(source_state, plan.workflow, from_task)
    fixtures = _select_fixtures(source, plan.workflow, fixtures_directory, agents_by_role)
    # The stages that keep their results need no agent, and therefore no key.
    affected_stages = {name: plan.workflow.stages[name] for name in find_affected_stages(plan.workflow, first_task_id)}
    require_runnable_workflow(
        source.run_repository, "local", replace(plan.workflow, stages=affected_stages), fixtures is not None
    )
    context = create_unused_context(source.run_repository, plan.workflow.id, fork_id)
    if plan.workflow.has_external_approvers:
        require_resolvable_approvers(context, plan.workflow, "local")
    context.journal.initialize_state(
        ev.RunStarted(
            run=context.run_id,
            forge="local",
            base_branch=source_state.start_event.base_branch,
            event=source_state.trigger_event,
            issue=source_state.start_event.issue,
            pull=source_state.pull,
            plan=plan,
            forked_from=ForkSource(
                run=source.run_id, task=first_task_id, last_seq=source_state.seq, is_hosted=is_from_hosted_run
            ),
            fixtures=fixtures,
            by=store.repo.user_identity,
        )
    )
    _copy_run_inputs(context, source_state)
    save_first_batch(context, is_unattended=False)
    if notice := _describe_ignored_changes(source_state.plan, plan, first_task_id):
        context.listener.notice(notice)
    return context


def _resolve_first_task_id(source_state: State, workflow: Workflow, task_name: str) -> str:
    """Return the id of the task or group `task_name`. It may also be a stage that only `workflow` has."""
    if task_name in workflow.stages:
        return task_name
    task = find_task(source_state, task_name)
    if task.stage not in workflow.stages:
        raise Refused(f"The spec has no stage {quote_value(task.stage)}. Give --from one of its stages.")
    return task.id


def _select_fixtures(
    source: RunContext, workflow: Workflow, directory: Path | None, agents_by_role: Mapping[str, str]
) -> Fixtures | None:
    """Return the fixtures in `directory` or else those of `source`, so that forking a test calls no model."""
    if agents_by_role and directory:
        raise Refused("A fork with --fixtures calls no agent. Remove --agent or --fixtures.")
    if agents_by_role and source.state.start_event.fixtures:
        raise Refused(f"Run {source.run_id} has fixtures, so its forks call no agent. Remove --agent.")
    return import_fixtures(source.store, directory, workflow) if directory else source.state.start_event.fixtures


def _copy_run_inputs(context: RunContext, source_state: State) -> None:
    """Record the `previous_run` of `source_state`, and people's edits of the inputs that it read from its base."""
    artifacts = context.state.workflow.artifacts
    input_overrides = {name: version for name, version in source_state.input_overrides.items() if name in artifacts}
    previous_run_event = source_state.reuse.previous_run_event
    if input_overrides or previous_run_event:
        # The first commit must have only `RunStarted`, because the base is attached to the batch of event 2.
        context.journal.commit_events()
    if previous_run_event:
        context.journal.record_event(ev.PreviousRunResolved(previous=previous_run_event.previous))
    if input_overrides:
        edit = next(
            event
            for event in reversed(source_state.events)
            if isinstance(event, ev.ManualEditAdopted) and event.task is None
        )
        context.journal.record_event(ev.ManualEditAdopted(outputs=input_overrides, commit=edit.commit, by=edit.by))


def _describe_ignored_changes(source_plan: RunPlan, plan: RunPlan, first_task_id: str) -> str | None:
    """Return a notice that names the stages which keep their results although their definition or a param differs."""
    affected_stages = find_affected_stages(plan.workflow, first_task_id)
    has_new_params = any(plan.params.get(name, value) != value for name, value in source_plan.params.items())
    names = [
        name
        for name, stage in plan.workflow.stages.items()
        if name not in affected_stages
        and stage.kind != "gate"
        and (source_stage := source_plan.workflow.stages.get(name))
        and (has_new_params or source_stage != stage)
    ]
    cause = "params" if has_new_params else "spec"
    return (
        f"The results of {format_name_list(names)} are kept as they were made with the old {cause}." if names else None
    )
