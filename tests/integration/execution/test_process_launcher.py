"""Every program of a run starts through `ProcessLauncher.spawn`."""

import shlex

import pytest
from msgspec.structs import replace

from gitflow_zoo.engine.tasks.job_runner import execute_job
from gitflow_zoo.execution.local_launcher import UnconfinedLauncher
from gitflow_zoo.spec.agent_config import Agent, McpServer
from tests.fakes.messages_api import make_model_response, make_text_block, make_tool_call


class RecordingLauncher:
    """Records each spec, and starts it with the additional variable `LAUNCHER`."""

    def __init__(self):
        self.specs = []

    def spawn(self, spec):
        self.specs.append(spec)
        return UnconfinedLauncher().spawn(replace(spec, env={**spec.env, "LAUNCHER": "recording"}))


@pytest.fixture
def launcher():
    return RecordingLauncher()


def test_stage_command_uses_launcher(job_factory, launcher):
    job = job_factory("echo $LAUNCHER", stage={"env": {"MODE": "fast"}}, launcher=launcher)
    assert execute_job(job).process_output == "recording\n"
    [spec] = launcher.specs
    assert (spec.command, spec.cwd) == ("echo $LAUNCHER", job.workspace)
    assert (spec.env["MODE"], spec.task_variables["ZOO_TASK"]) == ("fast", "draft")


def test_command_agent_uses_launcher(job_factory, launcher):
    job = job_factory(agent=Agent(name="coder", command="echo $LAUNCHER"), launcher=launcher)
    assert execute_job(job).summary == "recording"


def test_shell_tool_uses_launcher(agent_runner, launcher):
    call = make_tool_call("shell", command="echo $LAUNCHER")
    attempt = agent_runner(
        [make_model_response(call), make_model_response(make_text_block("Done."))],
        agent={"capabilities": ("shell",)},
        launcher=launcher,
    )
    [spec] = launcher.specs
    assert "recording\n" in attempt.job.monitor.output_text
    assert spec.cwd == attempt.job.workspace


def test_mcp_server_uses_launcher(agent_runner, launcher):
    server = McpServer(command='echo "$LAUNCHER $MODE" >&2', env={"MODE": "fast"})
    attempt = agent_runner([], agent={"mcp": {"db": server}}, stage={"requires": ("db",)}, launcher=launcher)
    [spec] = launcher.specs
    assert (shlex.split(spec.command)[-1], spec.cwd) == (server.command, attempt.job.workspace)
    assert "(recording fast)" in attempt.outcome.reason
