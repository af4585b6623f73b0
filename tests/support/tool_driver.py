"""Calls the built-in agent's tools directly, with no model."""

import asyncio

from gitflow_zoo.agents.providers.base import ToolCall
from gitflow_zoo.agents.tools.executor import ToolExecutor
from gitflow_zoo.agents.tools.file_read import build_file_read_tools
from gitflow_zoo.agents.tools.outputs import OutputTools
from gitflow_zoo.agents.tools.shell import AgentShell
from gitflow_zoo.spec.agent_config import Agent


class ToolDriver:
    def __init__(self, job_factory, files=None, *, model="claude-sonnet-5-6", **fields):
        agent = Agent(name="agent", model=model)
        self.job = job = job_factory(agent=agent, existing_files=files, **fields)
        shell = AgentShell(job, job.cancellation_token)
        tools = [*build_file_read_tools(job, agent), *OutputTools(job).build_tools(), shell.build_tool()]
        self._executor = ToolExecutor(tools, job.secrets, context_tokens=200_000)
        self.tools = {tool.definition.name: tool for tool in tools}

    def call_tool(self, name, **arguments):
        return asyncio.run(self._executor.execute_call(ToolCall("call", name, arguments)))

    def get_text(self, name, **arguments):
        result = self.call_tool(name, **arguments)
        assert not result.is_error, result.text
        return result.text

    def get_error(self, name, **arguments):
        result = self.call_tool(name, **arguments)
        assert result.is_error, result.text
        return result.text

    def read_bytes(self, path):
        return (self.job.workspace / path).read_bytes()
