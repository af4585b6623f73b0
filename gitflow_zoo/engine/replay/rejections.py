"""Extraction of a stage's past rejections from the ledgers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.branch_names import get_ledger_branch
from gitflow_zoo.core.reducers.run_events import apply_event, replay_events
from gitflow_zoo.core.rules.rejection_routing import resolve_producer_tasks
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import ArtifactVersion, Note, Usage, find_covering_path, flatten_artifacts
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.run_repository import RunRepository
from gitflow_zoo.errors import ZooError
from gitflow_zoo.git.refs import HEADS_PREFIX, TRACKING_PREFIX
from gitflow_zoo.storage import ledger

_REJECTION_MARKER = b'"cause":"rejection"'
"""Occurs in every batch with a `ReworkRequested` event for a rejection."""


class Rejection(Struct, frozen=True, kw_only=True):
    """The notes that one rejection sent to one task."""

    round: int
    notes: tuple[Note, ...]
    earlier_notes: tuple[Note, ...]
    """The notes of the task's earlier rejections, to which `notes` may refer."""
    draft: ArtifactVersion
    base: str
    """The commit that `draft` is relative to."""


class DraftSeries(Struct, kw_only=True):
    """The drafts that one task wrote from the same base and inputs."""

    task_id: str
    start_seq: int
    """The event just before which the run's state has those inputs."""
    first_draft_usage: Usage = Usage()
    rejections: list[Rejection] = []


def iter_rejected_runs(run_repository: RunRepository, spec_id: str) -> Iterator[RunContext]:
    """Yield the runs of `spec_id` that may have a rejection and are not experiments, latest update first."""
    for summary in ledger.list_run_summaries(run_repository.store.repo):
        try:
            context = _open_run_if_rejected(run_repository, summary.id) if summary.spec == spec_id else None
        except ZooError as error:
            run_repository.listener.notice(f"Run {summary.id} is skipped. {error}")
            continue
        if context and not context.state.start_event.is_experiment:
            yield context


def _open_run_if_rejected(run_repository: RunRepository, run_id: str) -> RunContext | None:
    """Return a read-only context for the run, or None if its batches show that it has no rejection.

    `find_run` starts a git process to list the run's branches, so it is used only to deepen or to choose a ledger.
    """
    objects = run_repository.store.objects
    refs = (prefix + get_ledger_branch(run_id) for prefix in (HEADS_PREFIX, TRACKING_PREFIX))
    tips = set(filter(None, map(objects.resolve_commit, refs)))
    if len(tips) != 1 or objects.repo.shallow_commits is not None:
        return run_repository.find_run(run_id, fetch=False)
    batches = ledger.read_batches(objects, tips.pop())
    if not any(_REJECTION_MARKER in batch.body for batch in batches):
        return None
    state = replay_events(ledger.decode_events(batches))
    return run_repository.create_context(run_id, is_hosted=False).with_state(state)


def iter_states_before_events(events: Sequence[ev.AnyEvent]) -> Iterator[tuple[State, ev.AnyEvent]]:
    """Yield each event after the first, with the state that precedes it. The state is one object that is mutated."""
    assert isinstance(events[0], ev.RunStarted)
    state = State(events[0])
    apply_event(state, events[0])
    for event in events[1:]:
        yield state, event
        apply_event(state, event)


def list_rejected_series(events: Sequence[ev.AnyEvent], stage_name: str) -> list[DraftSeries]:
    """Return the draft series of `stage_name` that have a rejection, in the order of their first rejections."""
    series_by_inputs: dict[tuple[str, str, str], DraftSeries] = {}
    series_by_task: dict[str, DraftSeries] = {}
    attempts_by_task: dict[str, tuple[tuple[str, str, str], DraftSeries]] = {}
    notes_by_task: dict[str, tuple[Note, ...]] = defaultdict(tuple)
    rejected_series: list[DraftSeries] = []
    decision_seq = 0
    for state, event in iter_states_before_events(events):
        match event:
            case ev.TaskStarted() if (task := state.tasks[event.task]).stage == stage_name:
                inputs_key = task.id, task.fingerprint, state.plan.base
                attempts_by_task[task.id] = inputs_key, DraftSeries(task_id=task.id, start_seq=event.seq)
            case ev.UsageRecorded() if event.task in attempts_by_task:
                attempts_by_task[event.task][1].first_draft_usage += event.usage
            case ev.TaskFinished() if event.task in attempts_by_task:
                series_by_task[event.task] = series_by_inputs.setdefault(*attempts_by_task.pop(event.task))
            case ev.GateRejected() | ev.DeliveryRejected():
                decision_seq = event.seq
            case ev.ReworkRequested(cause="rejection"):
                for task, notes in _iter_notes_by_author(state, event, stage_name):
                    # A task whose result came from another run has no attempt in this ledger.
                    series = series_by_task.setdefault(task.id, DraftSeries(task_id=task.id, start_seq=decision_seq))
                    rejected_series += [] if series.rejections else [series]
                    rejection = Rejection(
                        round=task.round,
                        notes=notes,
                        earlier_notes=notes_by_task[task.id],
                        draft=flatten_artifacts(task.outputs),
                        base=state.plan.base,
                    )
                    series.rejections.append(rejection)
                    notes_by_task[task.id] += notes
    return rejected_series


def _iter_notes_by_author(
    state: State, event: ev.ReworkRequested, stage_name: str
) -> Iterator[tuple[Task, tuple[Note, ...]]]:
    """Yield each task of `stage_name` whose draft `event` rejects, with its notes.

    Suggestions that can be applied verbatim stay at a gate-only stage. They count for the author of their file.
    """
    for target in (state.tasks[task_id] for task_id in event.tasks):
        for author in resolve_producer_tasks(state, [target]):
            if author.stage != stage_name:
                continue
            paths = flatten_artifacts(author.outputs)
            if author is target:
                yield author, event.notes
            elif notes := tuple(note for note in event.notes if note.path and find_covering_path(note.path, paths)):
                yield author, notes
