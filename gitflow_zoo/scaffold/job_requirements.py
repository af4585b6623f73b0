"""The secrets, agents and package extras that a GitHub Actions job needs to run a set of specs."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from gitflow_zoo.core.actions_names import DELIVERY_SECRETS
from gitflow_zoo.core.rules.shard_assignment import is_sharded
from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.agent_catalog import requires_forge_read, select_agent_for_role
from gitflow_zoo.spec.agent_config import Agent, AgentCatalog
from gitflow_zoo.spec.model import Workflow
from gitflow_zoo.spec.model_providers import FEDERATION_VARIABLES, OPTIONAL_FEDERATION_VARIABLES
from gitflow_zoo.spec.model_vendors import list_base_url_variables


class JobRequirements(Struct, frozen=True):
    secret_names: list[str]
    agents: list[Agent]
    role_assignment_errors: list[str]
    """One message for each role that no agent can be assigned to."""
    requires_forge_read: bool = False

    @property
    def model_agents(self) -> list[Agent]:
        return [model_agent for agent in self.agents for model_agent in agent.model_agents]

    @property
    def requires_id_token(self) -> bool:
        return any(agent.federation for agent in self.model_agents)

    @property
    def variable_names(self) -> list[str]:
        """The repository variables that configure the model providers."""
        names = [name for agent in self.model_agents for name in agent.provider_profile.workflow_variables]
        names += list_base_url_variables(name for agent in self.agents if agent.preset for name in agent.secrets)
        if self.requires_id_token:
            names += [*FEDERATION_VARIABLES, *OPTIONAL_FEDERATION_VARIABLES]
        return sorted(set(names))

    @property
    def package_extras(self) -> str:
        return ",".join(sorted({extra for agent in self.agents for extra in agent.modules_by_extra}))


def collect_shard_requirements(workflows: Iterable[Workflow], catalog: AgentCatalog) -> JobRequirements | None:
    """Return the requirements of the sharded stages in `workflows`, or None if there are no such stages.

    Other stages are excluded because shards may run on runners that other people control.
    """
    sharded_workflows = []
    for workflow in workflows:
        if stages := {name: stage for name, stage in workflow.stages.items() if is_sharded(stage)}:
            roles = {stage.role: workflow.roles[stage.role] for stage in stages.values() if stage.role}
            sharded_workflows.append(replace(workflow, stages=stages, roles=roles))
    return collect_job_requirements(sharded_workflows, catalog) if sharded_workflows else None


def collect_job_requirements(workflows: Iterable[Workflow], catalog: AgentCatalog) -> JobRequirements:
    secrets: set[str] = set()
    agents: dict[str, Agent] = {}
    role_errors, is_forge_read = [], False
    for workflow in workflows:
        is_forge_read |= requires_forge_read(workflow)
        secrets.update(name for stage in workflow.stages.values() for name in stage.secrets)
        for role in (name for name, role in workflow.roles.items() if role.kind == "agent"):
            try:
                agent = select_agent_for_role(catalog, workflow, role)
                agents[agent.name] = agent
            except Refused as error:
                role_errors.append(f"{workflow.id}: {error}")
    secrets.update(*(agent.secret_variables for agent in agents.values()))
    # GitHub reserves the GITHUB_ prefix, so no repository secret can have such a name.
    secret_names = sorted(name for name in secrets if not name.upper().startswith("GITHUB_"))
    # Only the engine may receive these, so a stage that names one must not put it into a shard's job.
    secret_names = [name for name in secret_names if name.upper() not in DELIVERY_SECRETS]
    return JobRequirements(secret_names, list(agents.values()), role_errors, is_forge_read)
