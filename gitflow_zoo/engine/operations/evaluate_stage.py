"""`zoo eval`: selects the agents and the cases, estimates their cost, and runs them."""

from collections.abc import Callable, Mapping, Sequence
from math import inf

from msgspec.structs import replace

from gitflow_zoo.core.eval_report import EvalAgent, EvalCase, EvalReport, EvalResult, SkippedRejection
from gitflow_zoo.engine.catalog_lookup import require_agent_available, resolve_catalog_directory
from gitflow_zoo.engine.plan_builder import resolve_spec_path
from gitflow_zoo.engine.replay.cost_estimate import estimate_replay_cost
from gitflow_zoo.engine.replay.rejections import iter_rejected_runs
from gitflow_zoo.engine.replay.replay_inputs import Replay, iter_replays
from gitflow_zoo.engine.replay.requests import JUDGE_ROLE_NAME, add_judge_gate
from gitflow_zoo.engine.replay.runner import PlannedReplay, ReplayRunner
from gitflow_zoo.engine.run_repository import RunRepository
from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.agent_catalog import CATALOG_FILENAME, load_catalog, select_agent_for_role
from gitflow_zoo.spec.agent_config import Agent, AgentCatalog
from gitflow_zoo.spec.agent_overrides import apply_agent_overrides
from gitflow_zoo.spec.diagnostics import format_name_list, format_name_suggestion, quote_value
from gitflow_zoo.spec.loader import load_spec
from gitflow_zoo.spec.model import Workflow


def evaluate_stage(
    run_repository: RunRepository,
    spec: str,
    stage_name: str,
    *,
    agent_overrides: Mapping[str, str],
    judge_name: str | None,
    case_limit: int | None,
    budget_usd: float | None,
    dry_run: bool,
    on_plan: Callable[[EvalReport], None],
    on_case: Callable[[EvalCase], None],
) -> EvalReport:
    """Implement `Zoo.evaluate`."""
    if case_limit is not None and case_limit < 1:
        raise Refused(f"limit is {case_limit}. Give a number above 0, or omit it.")
    if budget_usd is not None and not 0 < budget_usd < inf:
        raise Refused(f"budget is {budget_usd}. Give an amount of dollars above 0, or omit it.")
    store = run_repository.store
    workflow = load_spec(resolve_spec_path(store.repo.root, spec)).workflow
    role = _require_replayable_stage(workflow, stage_name)
    catalog = load_catalog(resolve_catalog_directory(store))
    authors, judge = _select_agents(workflow, stage_name, catalog, agent_overrides, judge_name)
    if not dry_run:
        for role_name, agent in (*((role, author) for author in authors), (JUDGE_ROLE_NAME, judge)):
            require_agent_available(role_name, agent, run_repository.environ, store.repo.is_bare)
    budget = replace(workflow.budget, usd=budget_usd or workflow.budget.usd)
    workflow = replace(add_judge_gate(workflow, stage_name, judge), budget=budget)

    if store.repo.origin_url:
        run_repository.fetch_branches("zoo/*", required=False)
    replays, skipped = _collect_replays(run_repository, workflow, stage_name, case_limit)
    estimates = [estimate_replay_cost(replay.series, authors, judge) for replay in replays]
    planned_replays = [
        PlannedReplay(replay=replay, cases=_build_cases(replay, authors), estimated_usd=estimate.usd)
        for replay, estimate in zip(replays, estimates, strict=True)
    ]
    report = EvalReport(
        spec=workflow.id,
        stage=stage_name,
        agents=tuple(map(_describe_agent, authors)),
        judge=_describe_agent(judge),
        budget_usd=budget.usd,
        estimated_usd=sum((estimate.usd for estimate in estimates), 0.0),
        is_estimate_complete=all(estimate.is_complete for estimate in estimates),
        cases=tuple(case for planned in planned_replays for case in planned.cases),
        skipped=tuple(skipped),
    )
    on_plan(report)
    if replays and not dry_run:
        runner = ReplayRunner(run_repository, replays[0].start_event.plan, authors, judge)
        report.stop_reason = runner.run_replays(planned_replays, on_case)
    return report


def _require_replayable_stage(workflow: Workflow, stage_name: str) -> str:
    """Return the role of `stage_name`. Raise `Refused` unless it is an agent stage that may run again."""
    replayable_names = [name for name, stage in workflow.stages.items() if stage.kind == "agent" and not stage.once]
    if not replayable_names:
        raise Refused(f"The spec {workflow.id} has no stage to replay. That needs an agent stage without `once`.")
    if not (stage := workflow.stages.get(stage_name)):
        suggestion = format_name_suggestion(stage_name, replayable_names)
        raise Refused(f"The spec {workflow.id} has no stage {quote_value(stage_name)}; {suggestion}")
    if stage_name not in replayable_names or not stage.role:
        cause = "has `once: true`" if stage.kind == "agent" else f"is a {stage.kind} stage, and not an agent stage"
        raise Refused(f"{stage_name} {cause}, so it is not replayed. Use one of: {format_name_list(replayable_names)}.")
    return stage.role


def _select_agents(
    workflow: Workflow,
    stage_name: str,
    catalog: AgentCatalog,
    agent_overrides: Mapping[str, str],
    judge_name: str | None,
) -> tuple[list[Agent], Agent]:
    """Return the stage's configured agent followed by its override, if that differs, and the one judge of both."""
    stage = workflow.stages[stage_name]
    assert stage.role
    overridden_workflow = apply_agent_overrides(workflow, agent_overrides, catalog)
    if unused_role := next((role for role in agent_overrides if role != stage.role), None):
        raise Refused(
            f"{stage_name} does not use the role {unused_role}. "
            f"Give --agent {stage.role}=AGENT to compare agents, or --judge AGENT to select the judge."
        )
    authors = [select_agent_for_role(catalog, variant, stage.role) for variant in (workflow, overridden_workflow)]
    approver = workflow.gates[stage.gate].approver if stage.gate else None
    judge_role = approver if approver and workflow.roles[approver].kind == "agent" else stage.role
    if judge_name is not None and judge_name not in catalog.agents:
        suggestion = format_name_suggestion(judge_name, catalog.agents)
        raise Refused(f"{CATALOG_FILENAME} has no agent {quote_value(judge_name)} for --judge; {suggestion}")
    judge = catalog.agents[judge_name] if judge_name else select_agent_for_role(catalog, workflow, judge_role)
    return authors[:1] if authors[0] is authors[1] else authors, judge


def _collect_replays(
    run_repository: RunRepository, workflow: Workflow, stage_name: str, case_limit: int | None
) -> tuple[list[Replay], list[SkippedRejection]]:
    """Return replays with at most `case_limit` rejections in total, and the rejections that were skipped on the way."""
    replays: list[Replay] = []
    skipped: list[SkippedRejection] = []
    case_count = 0
    for context in iter_rejected_runs(run_repository, workflow.id):
        for replay in iter_replays(context, workflow, stage_name):
            if isinstance(replay, SkippedRejection):
                skipped.append(replay)
                continue
            if case_limit:
                del replay.series.rejections[case_limit - case_count :]
            replays.append(replay)
            case_count += len(replay.series.rejections)
            if case_count == case_limit:
                return replays, skipped
    return replays, skipped


def _build_cases(replay: Replay, authors: Sequence[Agent]) -> list[EvalCase]:
    return [
        EvalCase(
            run=replay.start_event.run,
            task=replay.task.id,
            round=rejection.round,
            notes=rejection.notes,
            results=tuple(EvalResult(agent=author.name) for author in authors),
        )
        for rejection in replay.series.rejections
    ]


def _describe_agent(agent: Agent) -> EvalAgent:
    return EvalAgent(name=agent.name, model="" if agent.command else agent.model)
