"""The check that this machine has the credentials, settings and packages that an agent needs."""

from collections.abc import Mapping
lazy from importlib.util import find_spec

from gitflow_zoo.core.actions_detection import is_actions_job
from gitflow_zoo.core.values import ForgeName, is_hosted_forge
from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.agent_catalog import requires_forge_read
from gitflow_zoo.spec.agent_config import Agent
from gitflow_zoo.spec.model import Workflow
from gitflow_zoo.spec.model_providers import FEDERATION_VARIABLES, read_variable
lazy from gitflow_zoo.agents.presets.registry import describe_missing_cli
lazy from gitflow_zoo.engine.run_repository import RunRepository
lazy from gitflow_zoo.forge.provider import ForgeProvider

_MAX_LISTED_CREDENTIAL_SET_COUNT = 3


def describe_missing_requirement(
    agent: Agent, environ: Mapping[str, str], is_shared_repository: bool = False
) -> str | None:
    """Return a message that names what `agent` or a fallback lacks and how to provide it, or None if it can run.

    `is_shared_repository` is True if the tasks run in a bare shared repository.
    """

    def describe_remedy(names: list[str], actions_store: str) -> str:
        pronoun = "it" if len(names) == 1 else "them"
        if is_actions_job(environ):
            return f"add {pronoun} to the repository's {actions_store}"
        if is_shared_repository:
            return f"put {pronoun} in `zoo/env` in the shared repository"
        return f"export {pronoun} where zoo runs"

    # A program's secrets are checked with the agent itself; a fallback contributes only its model.
    for current in agent.model_agents or (agent,):
        subject = f"the agent `{agent.name}`" + ("" if current is agent else f" falls back to `{current.name}`, which")
        key_names, setting_names = _list_missing_model_variables(current, environ)
        program_names = [name for name in agent.program_secret_variables if not read_variable(environ, name)]
        if names := list(dict.fromkeys(key_names + program_names)):
            alternatives = _describe_alternatives(current) if key_names and not is_actions_job(environ) else ""
            return f"{subject} needs {' and '.join(names)}; {describe_remedy(names, 'secrets')}{alternatives}"
        if setting_names:
            return f"{subject} needs {' and '.join(setting_names)}; {describe_remedy(setting_names, 'variables')}"
        if not current.is_program and current.find_credentials(environ) is None:
            return (
                f"{subject} needs an identity token; set ANTHROPIC_IDENTITY_TOKEN_FILE, "
                "or for Actions set `federation: true` in zoo.yml and run `zoo init`"
            )
    for extra, module in agent.modules_by_extra.items():
        if not _is_module_installed(module):
            cause = "has MCP servers" if extra == "mcp" else f"uses the provider {extra}"
            return f"the agent `{agent.name}` {cause}; in a clone of zoo, run `pip install '.[{extra}]'`"
    # In Actions, `setup` installs the CLI only just before the first task.
    return describe_missing_cli(agent, environ) if agent.preset and not is_actions_job(environ) else None


def check_forge_access(run_repository: RunRepository, forge: ForgeName, workflow: Workflow) -> None:
    """Raise `Refused` if `workflow` requires `forge_read`, and a run on `forge` could not provide it."""
    if requires_forge_read(workflow):
        require_readable_forge(run_repository, forge)


def require_readable_forge(run_repository: RunRepository, forge: ForgeName) -> ForgeProvider:
    """Return the provider that serves `forge_read` in a run on `forge`. A local run reads the forge of `origin`.

    Raise `Refused` if there is no such forge, or no token for it.
    """
    provider = run_repository.get_forge_provider(forge if is_hosted_forge(forge) else None)
    try:
        provider.get_repository_name()
        provider.require_credentials()
    except Refused as error:
        raise Refused(
            f"The capability forge_read needs a repository on GitHub or Gitea, and a token. {error}"
        ) from None
    return provider


def _list_missing_model_variables(agent: Agent, environ: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """Return the names of the secrets, and of the other variables, that the provider of `agent` lacks."""
    if agent.is_program:
        return [], []
    profile = agent.provider_profile
    settings = [
        names for names in profile.required_settings if not (agent.base_url and profile.base_url_variable in names)
    ]
    key_names = []
    if agent.find_credentials(environ) is None:
        if _expects_federation(agent, environ):
            settings += [(name,) for name in FEDERATION_VARIABLES]
        else:
            key_names = [name for name in agent.credential_sets[0] if not read_variable(environ, name)]
    return key_names, [names[0] for names in settings if not read_variable(environ, *names)]


def _expects_federation(agent: Agent, environ: Mapping[str, str]) -> bool:
    if agent.federation and (agent.is_self_hosted or is_actions_job(environ)):
        return True
    can_federate = FEDERATION_VARIABLES[0] in agent.credential_sets[-1]
    return can_federate and bool(read_variable(environ, FEDERATION_VARIABLES[0]))


def _describe_alternatives(agent: Agent) -> str:
    credential_sets = agent.credential_sets[1:_MAX_LISTED_CREDENTIAL_SET_COUNT]
    names = [names[0] for names in credential_sets if len(names) == 1]
    return f", or else {' or '.join(names)}" if names else ""


def _is_module_installed(name: str) -> bool:
    try:
        return find_spec(name) is not None
    except ModuleNotFoundError:  # Its parent package is missing.
        return False
