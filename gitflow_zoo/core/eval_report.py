"""The plan and the results of `zoo eval`. The field names are the keys of `zoo eval --json`."""

from typing import Literal

from msgspec import Struct

from gitflow_zoo.core.values import Note, Usage

type EvalVerdict = Literal["met", "not_met", "error", "not_run"]
"""`error`: the draft or its judge failed. `not_run`: the evaluation stopped first."""

type EvalStopReason = Literal["budget", "errors", "interrupted"]


class EvalAgent(Struct, frozen=True, kw_only=True):
    name: str
    model: str
    """Empty for a `command` agent, and for a preset that uses its default."""


class EvalResult(Struct, kw_only=True):
    """One agent's new draft for one case, and the judge's verdict on it."""

    agent: str
    verdict: EvalVerdict = "not_run"
    reason: str = ""
    """The judge's notes, or the error."""
    summary: str = ""
    diff: str = ""
    """What the new draft changes in the files that the task starts from."""
    draft_usage: Usage = Usage()
    """Zero if an earlier case has the same inputs, and therefore the same new draft."""
    judge_usage: Usage = Usage()

    @property
    def usage(self) -> Usage:
        return self.draft_usage + self.judge_usage


class EvalCase(Struct, frozen=True, kw_only=True):
    """One past rejection of one task."""

    run: str
    task: str
    round: int
    """The round of the rejected draft."""
    notes: tuple[Note, ...]
    results: tuple[EvalResult, ...]
    """One for each of `EvalReport.agents`."""

    @property
    def has_started(self) -> bool:
        return any(result.verdict != "not_run" or result.usage != Usage() for result in self.results)


class SkippedRejection(Struct, frozen=True, kw_only=True):
    """A past rejection that cannot be a case."""

    run: str
    task: str
    reason: str


class EvalTotal(Struct, frozen=True, kw_only=True):
    """The number of one agent's results with each verdict, and their usage including the judge's."""

    agent: str
    met: int
    not_met: int
    error: int
    not_run: int
    usage: Usage


class EvalReport(Struct, kw_only=True):
    """An evaluation. Its results are filled in as the cases finish."""

    spec: str
    stage: str
    verdict_source: Literal["model-labelled"] = "model-labelled"
    agents: tuple[EvalAgent, ...]
    judge: EvalAgent
    budget_usd: float
    estimated_usd: float
    is_estimate_complete: bool
    """False if an agent has no known price, or if no usage was recorded for a rejected draft."""
    stop_reason: EvalStopReason | None = None
    cases: tuple[EvalCase, ...]
    skipped: tuple[SkippedRejection, ...]

    @property
    def usage(self) -> Usage:
        return sum((total.usage for total in self.totals), Usage())

    @property
    def totals(self) -> list[EvalTotal]:
        return [self._compute_total(index) for index in range(len(self.agents))]

    def _compute_total(self, agent_index: int) -> EvalTotal:
        results = [case.results[agent_index] for case in self.cases]
        verdicts = [result.verdict for result in results]
        return EvalTotal(
            agent=self.agents[agent_index].name,
            met=verdicts.count("met"),
            not_met=verdicts.count("not_met"),
            error=verdicts.count("error"),
            not_run=verdicts.count("not_run"),
            usage=sum((result.usage for result in results), Usage()),
        )
