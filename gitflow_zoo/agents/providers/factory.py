"""Selects the model provider for an agent, and loads only that provider's SDK."""

from collections.abc import Mapping

from gitflow_zoo.agents.providers.base import ModelProvider
from gitflow_zoo.agents.providers.errors import build_setup_error
from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.agent_config import Agent
lazy from gitflow_zoo.agents.providers.anthropic.provider import AnthropicProvider
lazy from gitflow_zoo.agents.providers.openai.provider import OpenAIProvider


def create_provider(agent: Agent, environ: Mapping[str, str]) -> ModelProvider:
    """Return the provider for `agent`, with credentials from `environ`. The caller must close it.

    Raise `TaskError` if the credentials or settings are missing or invalid.
    """
    credentials = agent.find_credentials(environ)
    if credentials is None:
        # An SDK that is given no credentials searches for some, including at a cloud's metadata address.
        raise TaskError(f"the agent `{agent.name}` has no credentials; set {' and '.join(agent.credential_sets[0])}")
    provider_type = OpenAIProvider if agent.provider == "openai" else AnthropicProvider
    try:
        return provider_type(agent, credentials, environ)
    except Exception as error:  # The SDKs and their credential libraries share no exception type.
        raise build_setup_error(error, agent, credentials) from None
