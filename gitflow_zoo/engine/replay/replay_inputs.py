"""Combines today's definition of a stage with what one of its tasks read in a past run."""

from collections import defaultdict
from collections.abc import Iterator
from copy import copy
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.eval_report import SkippedRejection
from gitflow_zoo.core.signals import RunPlan
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.input_resolver import InputResolver, ResolvedInput
from gitflow_zoo.engine.plan_builder import PlanBuilder
from gitflow_zoo.engine.replay.rejections import DraftSeries, iter_states_before_events, list_rejected_series
from gitflow_zoo.errors import Refused, TaskError
from gitflow_zoo.spec.model import Workflow
from gitflow_zoo.spec.templates.evaluation import render_template


class Replay(Struct, frozen=True, kw_only=True):
    """What is needed to write the first draft of `series` again."""

    source_context: RunContext
    """The past run. A replay only reads its objects."""
    start_event: ev.RunStarted
    """The past run's start, with today's workflow, and with the base, params and event that the task had."""
    task: Task
    """A task that has the past task's id and item, and neither a draft nor notes."""
    inputs: dict[str, ResolvedInput | None]
    started_at: datetime
    series: DraftSeries


def iter_replays(context: RunContext, workflow: Workflow, stage_name: str) -> Iterator[Replay | SkippedRejection]:
    """Yield a replay for each rejected draft series of `stage_name` in the run, and each rejection that has none."""
    series_by_seq: dict[int, list[DraftSeries]] = defaultdict(list)
    for series in list_rejected_series(context.state.events, stage_name):
        for rejection in series.rejections:
            if not rejection.notes:
                yield SkippedRejection(run=context.run_id, task=series.task_id, reason="it has no notes")
        series.rejections = [rejection for rejection in series.rejections if rejection.notes]
        if series.rejections:
            series_by_seq[series.start_seq].append(series)
    for state, event in iter_states_before_events(context.state.events[: max(series_by_seq, default=1)]):
        for series in series_by_seq.get(event.seq, ()):
            try:
                yield _build_replay(context, state, workflow, series, event.time)
            except (Refused, TaskError) as error:
                # The remedy after the semicolon applies to a run, and not to a replay.
                reason = str(error).partition(";")[0]
                skipped = SkippedRejection(run=context.run_id, task=series.task_id, reason=reason)
                yield from [skipped] * len(series.rejections)


def _build_replay(
    context: RunContext, state: State, workflow: Workflow, series: DraftSeries, started_at: datetime
) -> Replay:
    """Return the replay of `series` from the past `state`. Raise `Refused` or `TaskError` if `workflow` cannot run."""
    past_task = state.tasks[series.task_id]
    stage = workflow.stages[past_task.stage]
    if bool(stage.foreach) != bool(past_task.item):
        raise Refused(f"the stage has {'gained' if stage.foreach else 'lost'} its `foreach` since")
    plan_builder = PlanBuilder(
        context.store, allow_external_paths=False, allow_untracked_files=True, is_base_foreign=True
    )
    plan = plan_builder.build_plan(None, {}, state.plan.base, replace(state.plan, workflow=workflow))
    task = Task(
        id=past_task.id,
        stage=past_task.stage,
        item=past_task.item,
        # An answer that followed a review could repeat its notes.
        answered_questions=() if past_task.notes else past_task.answered_questions,
    )
    resolver = InputResolver(
        context.with_state(_copy_with_current_inputs(state, plan, task.stage)), include_reopened=True
    )
    inputs = resolver.resolve_inputs(task)
    render_template(stage.prompt, resolver.build_variables(task, inputs, 1))
    return Replay(
        source_context=context,
        start_event=replace(state.start_event, plan=plan, event=state.trigger_event, pull=state.pull),
        task=task,
        inputs=inputs,
        started_at=started_at,
        series=series,
    )


def _copy_with_current_inputs(state: State, plan: RunPlan, stage_name: str) -> State:
    """Return a shallow copy of the past `state`, in which `stage_name` declares the inputs that it has in `plan`.

    An input that the stage already had keeps its source. Raise `Refused` if the run had not written a new one.
    """
    past_workflow, stage = state.workflow, plan.workflow.stages[stage_name]
    past_stage = past_workflow.stages[stage_name]
    new_sources = {
        name: stage.sources[name] for name in stage.inputs if name in stage.sources.keys() - past_stage.inputs
    }
    for name, writer_names in new_sources.items():
        writers = [state.tasks.get(writer_name) for writer_name in writer_names]
        has_ended = all(writer and (writer.status == "done" or writer.counts_as_skipped) for writer in writers)
        if not (has_ended and name in past_workflow.artifacts):
            raise Refused(f"the stage now reads {name}, which the run had not written")
    merged_stage = replace(
        stage,
        sources=past_stage.sources | new_sources,
        pipelined_dependencies=past_stage.pipelined_dependencies + stage.pipelined_dependencies,
    )
    merged_workflow = replace(
        plan.workflow,
        stages=past_workflow.stages | {stage_name: merged_stage},
        artifacts=plan.workflow.artifacts | past_workflow.artifacts,
    )
    merged_state = copy(state)
    merged_state.plan = replace(plan, workflow=merged_workflow)
    return merged_state
