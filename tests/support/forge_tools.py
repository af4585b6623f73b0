"""Calls the tools of `forge_read` directly, with no model."""

from gitflow_zoo.agents.tools.executor import ToolExecutor
from gitflow_zoo.agents.tools.forge_read import build_forge_read_tools
from tests.support.tool_driver import ToolDriver


class ForgeToolDriver(ToolDriver):
    """The tools of one attempt on the `ForgeProvider` `provider`."""

    def __init__(self, provider, secrets=()):
        self._executor = ToolExecutor(build_forge_read_tools(provider.create_reader()), secrets, context_tokens=200_000)

    def list_issue_numbers(self, **arguments):
        lines = self.get_text("list_issues", **arguments).splitlines()
        return sorted(int(line.split()[0][1:]) for line in lines if line.startswith("#"))
