"""The built-in agent works with any `ModelProvider`, here one that has no wire format."""

import base64
import subprocess
import sys

import pytest

from gitflow_zoo.agents import model_client
from gitflow_zoo.agents.providers.base import (
    ImagePart,
    Message,
    ModelLimits,
    ModelReply,
    TextPart,
    ToolCall,
    ToolResult,
    TransientModelError,
)
from gitflow_zoo.core.values import Usage
from gitflow_zoo.engine.tasks.job_runner import execute_job
from gitflow_zoo.spec.agent_config import Agent
from tests.support.media_files import build_image

PNG_BYTES = build_image()

SDK_MODULES = {"anthropic", "openai", "botocore", "google.auth"}


class InMemoryProvider:
    """Returns or raises each element of `script` in turn."""

    def __init__(self, script):
        self.script = list(script)
        self.requests = []
        self.is_closed = False

    async def stream_reply(self, request, on_start, on_text, on_usage):
        self.requests.append(request)
        reply = self.script.pop(0)
        if isinstance(reply, Exception):
            raise reply
        on_start()
        on_text(reply.text)
        on_usage(Usage(calls=1))
        return reply

    async def get_limits(self):
        return ModelLimits(200_000, 32_000)

    async def close(self):
        self.is_closed = True


def make_reply(*parts, stop_reason="tool_calls", provider_payload=None):
    return ModelReply(Message("assistant", parts, provider_payload=provider_payload), stop_reason)


WRITE_REPLY = make_reply(ToolCall("write", "write_draft", {"content": "Hello"}))


@pytest.fixture
def build_job(job_factory, monkeypatch):
    """Return a function that builds a job whose agent uses `provider`."""

    def build_job_with_provider(provider, **fields):
        monkeypatch.setattr(model_client, "create_provider", lambda agent, environ: provider)
        environ = {"ANTHROPIC_API_KEY": "unused"}
        return job_factory(agent=Agent(name="a"), environ=environ, outputs={"draft": "draft.md"}, **fields)

    return build_job_with_provider


def test_stage_completes_with_typed_messages(build_job):
    provider = InMemoryProvider([make_reply(ToolCall("read", "read_file", {"path": "chart.png"})), WRITE_REPLY])
    job = build_job(provider, existing_files={"chart.png": PNG_BYTES})
    assert execute_job(job).status == "ok"
    assert (job.workspace / "draft.md").read_text() == "Hello"
    image = ImagePart("image/png", base64.b64encode(PNG_BYTES).decode())
    assert provider.requests[1].messages[-1] == Message("user", (ToolResult("read", (image,)),))
    assert "write_draft" in [tool.name for tool in provider.requests[0].tools]
    assert "web_search" in provider.requests[0].capabilities
    assert provider.is_closed


def test_provider_payload_is_returned_to_provider(build_job):
    payload = object()
    provider = InMemoryProvider([make_reply(stop_reason="paused", provider_payload=payload), WRITE_REPLY])
    execute_job(build_job(provider))
    assert provider.requests[1].messages[-1].provider_payload is payload


def test_retry_redaction_and_budget_apply_to_any_provider(build_job):
    text_reply = make_reply(TextPart("It is swordfish."), stop_reason="end_turn")
    provider = InMemoryProvider([TransientModelError("overloaded", retry_after_seconds=0), text_reply])
    job = build_job(provider, secrets=("swordfish",))
    job.monitor.max_call_count = 1
    assert execute_job(job).status == "budget"
    assert job.monitor.output_text == "overloaded; retrying in 0.0s\nIt is ***.\n"


def test_agent_loop_imports_no_provider_sdk():
    code = "import sys, gitflow_zoo.agents.loop, gitflow_zoo.agents.prompt; print(*sys.modules)"
    assert SDK_MODULES.isdisjoint(subprocess.check_output([sys.executable, "-c", code], text=True).split())


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_agent_loads_only_its_own_sdk(provider):
    code = f"""if True:
        import sys
        from gitflow_zoo.agents.providers.factory import create_provider
        from gitflow_zoo.spec.agent_config import Agent
        create_provider(Agent(name="a", provider="{provider}", base_url="http://127.0.0.1:9"), {{}})
        print(*sys.modules)
    """
    assert SDK_MODULES & set(subprocess.check_output([sys.executable, "-c", code], text=True).split()) == {provider}
