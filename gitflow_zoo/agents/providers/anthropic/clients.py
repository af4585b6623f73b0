"""Creates the anthropic SDK's client for each platform.

Credentials are passed explicitly, because the engine's environment can differ from the process's.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import anthropic

from gitflow_zoo.agents.providers.anthropic.federation import get_federated_credentials
from gitflow_zoo.agents.providers.connection import build_client_options, get_api_key
from gitflow_zoo.spec.agent_config import Agent
from gitflow_zoo.spec.model_providers import FEDERATION_VARIABLES, read_variable
lazy from gitflow_zoo.agents.providers.anthropic.google_credentials import load_google_credentials

type SdkClient = anthropic.AsyncAnthropic | anthropic.AsyncAnthropicBedrock | anthropic.AsyncAnthropicVertex

DEFAULT_ANTHROPIC_BASE_URL = "https://api.anthropic.com"


def create_sdk_client(agent: Agent, credentials: Mapping[str, str], environ: Mapping[str, str]) -> SdkClient:
    """Return the client for `agent.provider`. `credentials` is the result of `Agent.find_credentials`."""
    base_url = agent.resolve_base_url(environ)
    match agent.provider:
        case "bedrock":
            return anthropic.AsyncAnthropicBedrock(
                aws_region=read_variable(environ, "AWS_REGION", "AWS_DEFAULT_REGION"),
                **_build_aws_arguments(agent, credentials, environ),
                **build_client_options(agent, base_url),
            )
        case "vertex":
            return anthropic.AsyncAnthropicVertex(
                region=environ["CLOUD_ML_REGION"].strip(),
                project_id=environ["ANTHROPIC_VERTEX_PROJECT_ID"].strip(),
                **_build_google_arguments(credentials),
                **build_client_options(agent, base_url),
            )
        case "foundry":
            resource = read_variable(environ, "ANTHROPIC_FOUNDRY_RESOURCE")
            options = build_client_options(agent, base_url or f"https://{resource}.services.ai.azure.com/anthropic/")
            return anthropic.AsyncAnthropicFoundry(api_key=get_api_key(credentials), **options)
    base_url = base_url or DEFAULT_ANTHROPIC_BASE_URL
    options = build_client_options(agent, base_url)
    if FEDERATION_VARIABLES[0] in credentials:
        token_provider = get_federated_credentials(credentials, environ, base_url)
        return anthropic.AsyncAnthropic(credentials=token_provider, **options)
    return anthropic.AsyncAnthropic(api_key=get_api_key(credentials), **options)


def _build_aws_arguments(agent: Agent, credentials: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, Any]:
    # The SDK reads this key by itself, and then refuses any other credentials.
    if api_key := read_variable(environ, agent.api_key_env or "AWS_BEARER_TOKEN_BEDROCK"):
        return {"api_key": api_key}
    if "AWS_ACCESS_KEY_ID" in credentials:
        return {
            "aws_access_key": credentials["AWS_ACCESS_KEY_ID"],
            "aws_secret_key": credentials["AWS_SECRET_ACCESS_KEY"],
            "aws_session_token": read_variable(environ, "AWS_SESSION_TOKEN"),
        }
    # boto3 resolves a web identity or a container's role from the process's environment.
    return {"aws_profile": credentials.get("AWS_PROFILE")}


def _build_google_arguments(credentials: Mapping[str, str]) -> dict[str, Any]:
    if path := credentials.get("GOOGLE_APPLICATION_CREDENTIALS"):
        return {"credentials": load_google_credentials(json.loads(Path(path).read_bytes()))}
    if text := credentials.get("GOOGLE_CREDENTIALS"):
        return {"credentials": load_google_credentials(json.loads(text))}
    return {"access_token": get_api_key(credentials)}
