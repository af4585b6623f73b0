"""The checks of `zoo doctor`. Each reports on one part of a repository's setup, and how to fix it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from gitflow_zoo.api import Zoo
from gitflow_zoo.core.actions_names import ENGINE_WORKFLOW_FILE, RELAY_WORKFLOW_FILE
from gitflow_zoo.core.values import DEFAULT_HOSTED_FORGE
from gitflow_zoo.engine.plan_builder import resolve_role_agents
from gitflow_zoo.engine.tasks.agent_requirements import describe_missing_requirement
from gitflow_zoo.errors import ZooError
from gitflow_zoo.execution.sandbox.availability import describe_process_limits, describe_strict_problem
from gitflow_zoo.forge.provider import DoctorFinding, ForgeMismatchError
from gitflow_zoo.scaffold.job_requirements import JobRequirements, collect_job_requirements
from gitflow_zoo.scaffold.workflow_files import (
    GeneratedWorkflow,
    describe_outdated_workflows,
    load_repository_specs,
    read_generated_workflows,
)
from gitflow_zoo.spec.agent_catalog import load_catalog
from gitflow_zoo.spec.model import Workflow
from gitflow_zoo.spec.sandbox_levels import list_workflow_levels
from gitflow_zoo.views.formatting import format_list, format_sandbox_levels


def run_doctor_checks(zoo: Zoo, environ: Mapping[str, str]) -> Iterator[DoctorFinding]:
    """Yield the findings for the specs, agents, workflow files and forge settings. Stop early if a spec is invalid."""
    try:
        specs = load_repository_specs(zoo.root)
        requirements = collect_job_requirements(specs, load_catalog(zoo.root))
    except ZooError:
        yield DoctorFinding("problem", "specs", "A spec or zoo.yml has errors. `zoo check` lists them.")
        return
    if specs:
        yield DoctorFinding("ok", "specs", ", ".join(spec.id for spec in specs))
    else:
        yield DoctorFinding("problem", "specs", "There are none. Run `zoo init --example release_notes`.")
    provider = zoo.forge_provider
    generated_workflows = read_generated_workflows(zoo.root) if provider.supports_actions else {}
    yield from _check_agents(requirements, environ, uses_actions=bool(generated_workflows))
    yield from _check_sandboxes(specs, zoo.root, environ, uses_actions=bool(generated_workflows))
    if provider.supports_actions:
        yield from _check_workflow_files(zoo.root, generated_workflows)
    uses_teams = any(role.teams for spec in specs for role in spec.roles.values())
    workflow_files = [name for name in (ENGINE_WORKFLOW_FILE, RELAY_WORKFLOW_FILE) if name in generated_workflows]
    try:
        yield from provider.check_settings(
            bool(generated_workflows), workflow_files, requirements.secret_names, uses_teams
        )
    except ZooError as error:
        # The default forge is only an assumption, which is wrong for a repository that has only local runs.
        is_forge_used = generated_workflows or zoo.origin_forge != DEFAULT_HOSTED_FORGE
        is_problem = is_forge_used or isinstance(error, ForgeMismatchError)
        yield DoctorFinding("problem" if is_problem else "advice", provider.display_name, str(error))


def _check_agents(
    requirements: JobRequirements, environ: Mapping[str, str], uses_actions: bool
) -> Iterator[DoctorFinding]:
    for reason in requirements.role_assignment_errors:
        yield DoctorFinding("problem", "agents", f"In {reason}.")
    for agent in requirements.agents:
        if missing_requirement := describe_missing_requirement(agent, environ):
            message = f"To run on this machine, {missing_requirement}."
            yield DoctorFinding("advice" if uses_actions else "problem", "agents", message)
        else:
            yield DoctorFinding("ok", "agents", f"{agent.name} has its keys and secrets on this machine")


def _check_sandboxes(
    specs: list[Workflow], root: Path, environ: Mapping[str, str], uses_actions: bool
) -> Iterator[DoctorFinding]:
    needs_strict = False
    for spec in specs:
        stage_names_by_level = defaultdict(list)
        for name, levels in list_workflow_levels(spec, resolve_role_agents(spec, root, environ)[0]).items():
            stage_names_by_level[format_sandbox_levels(levels)].append(name)
            needs_strict |= "strict" in levels.values()
        groups = [f"{format_list(names, limit=20)}: {level}" for level, names in stage_names_by_level.items()]
        yield from [DoctorFinding("ok", "sandbox", f"in {spec.id}, {'; '.join(groups)}")] * bool(groups)
    if needs_strict and (problem := describe_strict_problem(environ)):
        message = f"Stages with the strict level cannot run on this machine: {problem}."
        yield DoctorFinding("advice" if uses_actions else "problem", "sandbox", message)
    if limits := describe_process_limits():
        yield DoctorFinding("advice", "sandbox", f"The process level is incomplete on this machine: {limits}.")


def _check_workflow_files(root: Path, generated_workflows: dict[str, GeneratedWorkflow]) -> Iterator[DoctorFinding]:
    problems = describe_outdated_workflows(root)
    for problem in problems:
        yield DoctorFinding("problem", "workflows", problem)
    if not generated_workflows:
        yield DoctorFinding("advice", "workflows", "There are none. To run in GitHub Actions, run `zoo init`.")
    elif (source := next(iter(generated_workflows.values())).source).is_file_url:
        fix = "For GitHub's runners, run `zoo init --source OWNER/REPO@COMMIT`."
        yield DoctorFinding("problem", "workflows", f"They fetch zoo from {source.location}, on this machine. {fix}")
    elif not problems:
        yield DoctorFinding("ok", "workflows", f"they match the specs, and get zoo from {source}")
