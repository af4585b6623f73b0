"""Drives a `ModelClient` against the fake API of any provider."""

import asyncio

from gitflow_zoo.agents.model_client import ModelClient
from gitflow_zoo.agents.providers.base import Message, ModelRequest, TextPart, ToolDefinition, ToolResult
from gitflow_zoo.core.values import Usage
from gitflow_zoo.spec.agent_config import Agent
from tests.fakes.chat_completions_api import FakeChatCompletionsAPI
from tests.fakes.cloud_model_apis import FakeBedrockAPI, FakeFederatedAPI, FakeFoundryAPI, FakeVertexAPI
from tests.fakes.messages_api import FakeMessagesAPI

FAKES_BY_PLATFORM = {
    "anthropic": FakeMessagesAPI,
    "federation": FakeFederatedAPI,
    "bedrock": FakeBedrockAPI,
    "vertex": FakeVertexAPI,
    "foundry": FakeFoundryAPI,
    "openai": FakeChatCompletionsAPI,
}
MODELS_BY_PLATFORM = {"bedrock": "global.anthropic.claude-sonnet-5-6", "openai": "gpt-5"}
SAVE_TOOL = ToolDefinition("save", "Save text.", {"type": "object", "properties": {"text": {"type": "string"}}})
QUESTION = Message("user", (TextPart("What now?"),))


def build_agent(platform, **fields):
    provider = "anthropic" if platform == "federation" else platform
    model = MODELS_BY_PLATFORM.get(platform, "claude-sonnet-5-6")
    return Agent(**{"name": platform, "provider": provider, "model": model} | fields)


def build_results_message(reply, *extra_parts):
    results = [ToolResult(call.id, (TextPart(f"Saved {index}."),)) for index, call in enumerate(reply.tool_calls)]
    return Message("user", (*results, *extra_parts))


class ClientDriver:
    """A synchronous `ModelClient`, and the monitor that records its output and usage."""

    def __init__(self, agent, environ, secrets=()):
        self.output_text, self.usage, self.models = "", Usage(), []
        self._client, self._runner = ModelClient(agent, environ, self, secrets), asyncio.Runner()

    def request_reply(self, *messages, capabilities=()):
        request = ModelRequest(
            system_prompt="Be brief.", messages=messages or [QUESTION], tools=[SAVE_TOOL], capabilities=capabilities
        )
        return self._runner.run(self._client.request_reply(request))

    def get_limits(self):
        return self._runner.run(self._client.get_limits())

    def close(self):
        with self._runner:
            self._runner.run(self._client.close())

    def emit_output(self, text):
        self.output_text += text

    def has_budget(self):
        return True

    def record_usage(self, usage, model):
        self.usage += usage
        self.models.append(model)
