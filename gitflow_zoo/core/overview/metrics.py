"""Count the rounds, reviews, waiting time and cost in one run's events, by stage and model."""

from datetime import datetime

from msgspec import Struct

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.state.run_state import State


class StageMetrics(Struct, array_like=True, gc=False):
    """The totals of one stage and one model in one run. `model` is empty for work that called no model."""

    stage: str
    model: str
    round_count: int = 0
    reviewed_count: int = 0
    """The number of tasks on which a person or an approving agent has decided."""
    first_approval_count: int = 0
    """The number of those tasks whose first decision was an approval."""
    wait_seconds: float = 0.0
    """The time that the stage's gates have waited for people, up to the run's last event."""
    waiting_gate_count: int = 0
    """The number of gates that were still waiting at the last event."""
    usd: float = 0.0
    unpriced_tokens: int = 0
    reused_count: int = 0
    """The number of tasks that took their result from an earlier run. They add to no other field until they run."""


def collect_stage_metrics(state: State) -> list[StageMetrics]:
    collector = _MetricsCollector(state)
    for event in state.events:
        collector.apply_task_event(event)
        collector.apply_gate_event(event)
    return collector.finish_collection()


class _MetricsCollector:
    """Attributes each round and each decision to the last model that the task's round called."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._metrics: dict[tuple[str, str], StageMetrics] = {}
        self._models_by_round: dict[tuple[str, int], str] = {}
        self._models_by_task: dict[str, str] = {}
        self._executing_task_ids: set[str] = set()
        self._reviewed_task_ids: set[str] = set()
        self._reused_task_ids: set[str] = set()
        self._open_waits: dict[str, tuple[datetime, StageMetrics]] = {}
        """By gate id, the start time of the wait and the metrics that it counts towards."""

    def apply_task_event(self, event: ev.AnyEvent) -> None:
        match event:
            case ev.ResultImported(is_draft=False):
                self._reused_task_ids.add(event.task)
                self._get_task_metrics(event.task).reused_count += 1
            case ev.TaskStarted():
                self._reused_task_ids.discard(event.task)
                self._executing_task_ids.add(event.task)
                self._models_by_round.setdefault((event.task, event.round), "")
            case ev.TaskFinished():
                self._executing_task_ids.discard(event.task)
            case ev.UsageRecorded():
                self._add_usage(event)

    def apply_gate_event(self, event: ev.AnyEvent) -> None:
        match event:
            case ev.GateProposed() if event.gate not in self._open_waits:
                self._start_wait(event)
            case ev.GateApproved():
                if event.method != "timeout" and not event.is_human_submission:
                    self._count_decision(tuple(event.outputs), is_approval=True)
                self._end_wait(event.gate, event.time)
            case ev.GateRejected() | ev.GateDenied():
                if event.by:
                    self._count_decision(event.tasks, is_approval=False)
                if not (isinstance(event, ev.GateRejected) and event.is_deferred):
                    self._end_wait(event.gate, event.time)
            case ev.GateClosed():
                self._end_wait(event.gate, event.time)
            case ev.RunCancelled() | ev.RunEnded():
                for gate_id in list(self._open_waits):
                    self._end_wait(gate_id, event.time)

    def finish_collection(self) -> list[StageMetrics]:
        for gate_id, (_, metrics) in list(self._open_waits.items()):
            metrics.waiting_gate_count += gate_id in self._state.gates
            self._end_wait(gate_id, self._state.events[-1].time)
        for (task_id, _), model in self._models_by_round.items():
            self._get_metrics(task_id, model).round_count += 1
        stage_indexes = self._state.tasks.stage_indexes
        return sorted(self._metrics.values(), key=lambda metrics: stage_indexes.get(metrics.stage, len(stage_indexes)))

    def _add_usage(self, event: ev.UsageRecorded) -> None:
        metrics = self._get_metrics(event.task, event.model)
        metrics.usd += event.usage.usd
        metrics.unpriced_tokens += event.usage.unpriced_tokens
        # An approving agent's usage has the gate's id, which can equal the id of the task that it reviews.
        if event.model and event.task in self._executing_task_ids:
            self._models_by_task[event.task] = self._models_by_round[event.task, event.round] = event.model

    def _count_decision(self, task_ids: tuple[str, ...], is_approval: bool) -> None:
        for task_id in task_ids:
            if task_id not in self._reviewed_task_ids and task_id not in self._reused_task_ids:
                self._reviewed_task_ids.add(task_id)
                metrics = self._get_task_metrics(task_id)
                metrics.reviewed_count += 1
                metrics.first_approval_count += is_approval

    def _start_wait(self, event: ev.GateProposed) -> None:
        task_ids = (task_id for task_id in event.submissions or [event.gate] if task_id not in self._reused_task_ids)
        if task_id := next(task_ids, None):
            self._open_waits[event.gate] = event.time, self._get_task_metrics(task_id)

    def _end_wait(self, gate_id: str, end_time: datetime) -> None:
        if open_wait := self._open_waits.pop(gate_id, None):
            start_time, metrics = open_wait
            # The two events can come from machines with different clocks.
            metrics.wait_seconds += max((end_time - start_time).total_seconds(), 0.0)

    def _get_task_metrics(self, task_id: str) -> StageMetrics:
        return self._get_metrics(task_id, self._models_by_task.get(task_id, ""))

    def _get_metrics(self, task_id: str, model: str) -> StageMetrics:
        key = task_id.partition("/")[0], model
        if key not in self._metrics:
            self._metrics[key] = StageMetrics(*key)
        return self._metrics[key]
