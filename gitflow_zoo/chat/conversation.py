"""Alternates between the user's input and the agent loop."""

import asyncio
from collections.abc import Mapping, Sequence

from gitflow_zoo.agents.loop import AgentLoop, Turn
from gitflow_zoo.agents.model_client import BudgetExceededError, ModelClient
from gitflow_zoo.agents.providers.base import Message, TextPart, ToolCall
from gitflow_zoo.agents.tools.base import Tool
from gitflow_zoo.agents.tools.executor import ToolExecutor
from gitflow_zoo.agents.transcript_recorder import TranscriptRecorder
from gitflow_zoo.chat.budget import ChatBudget
from gitflow_zoo.chat.interactive_tools import InteractiveTools
from gitflow_zoo.chat.prompt import RUN_COMMAND_HINT
from gitflow_zoo.chat.user_interface import ChatInterface
from gitflow_zoo.core.redaction import redact_secrets
from gitflow_zoo.errors import TaskError, ZooError
from gitflow_zoo.spec.agent_config import Agent

ONE_QUESTION_PER_TURN_MESSAGE = "Not done: the person gets one question at a time. Read their last answer first."


class Conversation:
    """A chat between the user and a model. `interactive_tools` are those that prompt the user."""

    def __init__(
        self,
        system_prompt: str,
        query_tools: Sequence[Tool],
        interactive_tools: InteractiveTools,
        interface: ChatInterface,
        secrets: tuple[str, ...],
    ) -> None:
        self._system_prompt, self._interface, self._secrets = system_prompt, interface, secrets
        self._tools = [*interactive_tools.build_tools(), *query_tools]
        self._policy = _ChatPolicy(interactive_tools)

    def run_until_exit(self, first_input: str, agent: Agent, environ: Mapping[str, str], budget: ChatBudget) -> None:
        """Run until the user exits, which raises `EOFError`. Raise `ZooError` if the model cannot continue."""
        try:
            with asyncio.Runner() as runner:
                # `runner.run` would turn Ctrl-C into a task cancellation, which neither `input` nor the engine detects.
                runner.get_loop().run_until_complete(self._run_session(first_input, agent, environ, budget))
        except BudgetExceededError:
            raise ZooError("The chat's budget is spent. For a longer one: `zoo chat --budget USD`.") from None
        except TaskError as error:
            cause = redact_secrets(str(error), self._secrets)
            raise ZooError(f"The chat cannot continue: {cause}.\n{RUN_COMMAND_HINT}") from None

    async def _run_session(self, user_input: str, agent: Agent, environ: Mapping[str, str], budget: ChatBudget) -> None:
        client = ModelClient(agent, environ, budget, self._secrets)
        try:
            loop = AgentLoop(
                client,
                self._policy,
                system_prompt=self._system_prompt,
                executor=ToolExecutor(self._tools, self._secrets, (await client.get_limits()).context_tokens),
                recorder=TranscriptRecorder(),
                secrets=self._secrets,
            )
            while True:
                message = Message("user", (TextPart(redact_secrets(user_input, self._secrets)),))
                if not await loop.run_turns(message, agent.max_turns):
                    self._interface.write_notice(
                        f"The model was stopped after {agent.max_turns} turns. Type what it should do next."
                    )
                self._interface.write_notice(str(budget))
                user_input = self._interface.read_answer({})
        finally:
            await client.close()


class _ChatPolicy:
    """The `TurnPolicy` of a chat: allow one interactive call per reply, and end the loop at a reply without calls."""

    def __init__(self, interactive_tools: InteractiveTools) -> None:
        self._interactive_tools = interactive_tools
        self._interactive_names = {tool.definition.name for tool in interactive_tools.build_tools()}

    def check_tool_call(self, call: ToolCall, preceding_calls: Sequence[ToolCall]) -> str | None:
        has_prompted_user = any(preceding_call.name in self._interactive_names for preceding_call in preceding_calls)
        return ONE_QUESTION_PER_TURN_MESSAGE if has_prompted_user and call.name in self._interactive_names else None

    def evaluate_turn(self, turn: Turn) -> str | None:
        return self._interactive_tools.consume_user_input() if turn.results or not turn.is_whole else None
