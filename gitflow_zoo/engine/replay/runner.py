"""Executes replays on the engine's worker pool, within a budget, without writing a ledger or moving a ref."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Sequence
from copy import copy
from functools import partial

from msgspec import Struct

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.eval_report import EvalCase, EvalResult, EvalStopReason
from gitflow_zoo.core.signals import RunPlan
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.values import Usage, flatten_artifacts
from gitflow_zoo.engine.listener import Listener
from gitflow_zoo.engine.replay.replay_inputs import Replay
from gitflow_zoo.engine.replay.requests import ReplayJobBuilder
from gitflow_zoo.engine.run_repository import RunRepository
from gitflow_zoo.engine.tasks.agent_verdict import read_agent_verdict
from gitflow_zoo.engine.tasks.attempt import AttemptRequest, AttemptResult
from gitflow_zoo.engine.tasks.worker_pool import WorkerPool
from gitflow_zoo.errors import Refused, TaskError
from gitflow_zoo.spec.agent_config import Agent
from gitflow_zoo.workspace.pool import WorkspacePool

MAX_CONSECUTIVE_FAILURE_COUNT = 3
"""The evaluation stops after this many replays in a row end without any verdict."""
_UNFINISHED_STATUSES = ("budget", "stopped")

type _AttemptSequence = Generator[AttemptRequest, tuple[AttemptResult, Usage]]
"""Yields each request, and receives its result and its usage."""


class PlannedReplay(Struct, kw_only=True, eq=False):
    replay: Replay
    cases: list[EvalCase]
    """One for each rejection in `replay.series`."""
    estimated_usd: float
    running_author_count: int = 0

    @property
    def results(self) -> list[EvalResult]:
        return [result for case in self.cases for result in case.results]

    @property
    def spent_usd(self) -> float:
        return sum(result.usage.usd for result in self.results)


class _UsageListener(Listener):
    def __init__(self) -> None:
        self.usage_by_attempt: dict[str, Usage] = defaultdict(Usage)

    def event(self, state: State, event: ev.AnyEvent) -> None:
        if isinstance(event, ev.UsageRecorded):
            self.usage_by_attempt[event.task] += event.usage


class ReplayRunner:
    """Fills in the results of planned replays. `plan.workflow` supplies the budget and the concurrency."""

    def __init__(self, run_repository: RunRepository, plan: RunPlan, authors: Sequence[Agent], judge: Agent) -> None:
        self._authors, self._judge, self._environ = authors, judge, run_repository.environ
        # The pool checks the budget against a run's state. This run exists only in memory, and is never saved.
        scratch_repository = copy(run_repository)
        scratch_repository.listener = self._listener = _UsageListener()
        self._context = scratch_repository.create_context("(eval)", is_hosted=False)
        self._context.journal.initialize_state(ev.RunStarted(run="(eval)", forge="local", plan=plan))
        self._pool = WorkerPool(self._context, WorkspacePool(self._context.trees, self._environ))
        self._started_replays: deque[PlannedReplay] = deque()
        """The replays that have not been reported yet, in order."""
        self._max_spent_usd: float | None = None
        """The cost of the most expensive replay that has a verdict."""
        self._failure_count = 0
        self._stop_reason: EvalStopReason | None = None

    def run_replays(
        self, replays: Sequence[PlannedReplay], on_case: Callable[[EvalCase], None]
    ) -> EvalStopReason | None:
        """Run `replays`, call `on_case` for each started case in order, and return why some were not run, if any."""
        queue = deque(replays)
        with self._pool.handle_interrupts(self._handle_interrupt), contextlib.closing(self._pool):
            while self._started_replays or (queue and not self._stop_reason):
                while queue and not self._stop_reason and self._can_start_replay(queue[0]):
                    self._start_replay(queue.popleft())
                if not self._started_replays:
                    return self._stop_reason or "budget"
                self._pool.launch_pending_attempts()
                if self._stop_reason == "interrupted":
                    self._pool.stop_all_attempts()
                if self._pool.running_attempt_count:
                    self._pool.process_callbacks(1)
                while self._started_replays and not self._started_replays[0].running_author_count:
                    self._report_replay(self._started_replays.popleft(), on_case)
        has_unfinished_result = any(result.verdict == "not_run" for replay in replays for result in replay.results)
        return (self._stop_reason or "budget") if has_unfinished_result else None

    def _handle_interrupt(self) -> None:
        """Stop the attempts on the first Ctrl-C, and exit without waiting for them on the second."""
        if self._stop_reason == "interrupted":
            raise KeyboardInterrupt
        self._stop_reason = "interrupted"

    def _can_start_replay(self, planned: PlannedReplay) -> bool:
        """Return True if a worker is free, and the budget covers `planned` as well as the running replays."""
        state = self._context.state
        running_replays = [started for started in self._started_replays if started.running_author_count]
        if self._max_spent_usd is None:
            # Until one replay has shown the real cost, they run one at a time.
            has_capacity, required_usd = not self._started_replays, planned.estimated_usd
        else:
            attempt_count = (len(running_replays) + 1) * len(self._authors)
            has_capacity = not running_replays or attempt_count <= state.workflow.concurrency
            reserved_usd = sum(max(self._max_spent_usd - running.spent_usd, 0) for running in running_replays)
            required_usd = reserved_usd + self._max_spent_usd
        return has_capacity and not state.is_budget_exhausted and required_usd <= state.get_remaining_usd(Usage())

    def _start_replay(self, planned: PlannedReplay) -> None:
        self._started_replays.append(planned)
        planned.running_author_count = len(self._authors)
        for index, author in enumerate(self._authors):
            attempts = self._iter_attempts(planned.replay, author, [case.results[index] for case in planned.cases])
            self._submit_next_attempt(planned, f"{id(planned)}-{index}", attempts, None)

    def _submit_next_attempt(
        self, planned: PlannedReplay, attempt_id: str, attempts: _AttemptSequence, result: AttemptResult | None
    ) -> None:
        """Send `result`, which is None at the start, to `attempts`, and submit the request that it yields next."""
        usage = self._listener.usage_by_attempt.pop(attempt_id, Usage())
        try:
            request = attempts.send((result, usage)) if result else next(attempts)
        except StopIteration:
            planned.running_author_count -= 1
            return
        on_result = partial(self._submit_next_attempt, planned, attempt_id, attempts)
        lease = ev.Lease(owner=self._context.lease_owner, expires_at=self._context.clock.now())
        self._pool.submit_attempt(attempt_id, attempt_id, 1, request, on_result, lease)

    def _iter_attempts(self, replay: Replay, author: Agent, results: list[EvalResult]) -> _AttemptSequence:
        """Have `author` write one draft, and fill in `results` with a verdict on it for each rejection of `replay`."""
        job_builder = ReplayJobBuilder(replay, author, self._judge, self._environ)
        try:
            draft, results[0].draft_usage = yield job_builder.build_draft_request()
            if draft.outcome.status in _UNFINISHED_STATUSES:
                return
            _require_valid_draft(draft)
        except (Refused, TaskError) as error:
            for result in results:
                result.verdict, result.reason = "error", f"no draft: {error}"
            return
        diff = job_builder.diff_from_inputs(flatten_artifacts(draft.outputs), replay.start_event.plan.base)
        for result, rejection in zip(results, replay.series.rejections, strict=True):
            result.summary, result.diff = draft.outcome.summary, diff
            try:
                review, result.judge_usage = yield job_builder.build_judge_request(draft.outputs, diff, rejection)
                if review.outcome.status in _UNFINISHED_STATUSES:
                    return
                verdict = read_agent_verdict(self._context.trees, review)
                result.verdict, result.reason = "met" if verdict.decision == "approve" else "not_met", verdict.notes
            except (Refused, TaskError) as error:
                result.verdict, result.reason = "error", f"the judge could not decide: {error}"

    def _report_replay(self, planned: PlannedReplay, on_case: Callable[[EvalCase], None]) -> None:
        if any(result.verdict in ("met", "not_met") for result in planned.results):
            self._failure_count, self._max_spent_usd = 0, max(self._max_spent_usd or 0, planned.spent_usd)
        elif any(result.verdict == "error" for result in planned.results):
            self._failure_count += 1
        if self._failure_count >= MAX_CONSECUTIVE_FAILURE_COUNT:
            self._stop_reason = self._stop_reason or "errors"
        for case in planned.cases:
            if case.has_started:
                on_case(case)


def _require_valid_draft(draft: AttemptResult) -> None:
    """Raise `TaskError` if the attempt failed, asked a question or wrote invalid outputs."""
    outcome = draft.outcome
    if outcome.question:
        raise TaskError(f"the agent asked a question: {outcome.question.text}")
    if outcome.status != "ok" or draft.problems:
        raise TaskError(outcome.reason or "; ".join(draft.problems))
