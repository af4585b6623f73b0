"""The agent loop of stages and chat: request a reply, execute its tool calls, and repeat."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from gitflow_zoo.agents.message_history import MessageHistory
from gitflow_zoo.agents.model_client import ModelClient
from gitflow_zoo.agents.providers.base import Message, ModelReply, ModelRequest, TextPart, ToolCall, ToolResult
from gitflow_zoo.agents.tools.executor import ToolExecutor
from gitflow_zoo.agents.transcript_recorder import TranscriptRecorder
from gitflow_zoo.core.redaction import redact_secrets
from gitflow_zoo.errors import TaskError

MAX_CONSECUTIVE_TRUNCATION_COUNT = 3
TRUNCATION_FEEDBACK = "Your reply was cut off at its length limit. Continue from there, in smaller steps."


class Turn(Struct, frozen=True):
    """One reply, after its tool calls were executed."""

    calls: Sequence[ToolCall]
    results: Sequence[ToolResult]
    is_whole: bool
    """False if the reply was cut off or a server tool has yet to run, so that the work cannot be complete."""
    remaining_turn_count: int


class TurnPolicy(Protocol):
    """The decisions in which a stage and a chat differ."""

    def check_tool_call(self, call: ToolCall, preceding_calls: Sequence[ToolCall]) -> str | None:
        """Return None to execute `call`, or an error for the model. `preceding_calls` are from the same reply."""

    def evaluate_turn(self, turn: Turn) -> str | None:
        """Return None to end the loop, or else text for the model. After a whole reply with no calls it is required."""


class AgentLoop:
    """A conversation with a model that can call tools. The history is kept between calls of `run_turns`."""

    def __init__(
        self,
        client: ModelClient,
        policy: TurnPolicy,
        *,
        system_prompt: str,
        executor: ToolExecutor,
        recorder: TranscriptRecorder,
        secrets: tuple[str, ...],
        capabilities: Sequence[str] = (),
    ) -> None:
        self.last_reply_text = ""
        """The text of the latest reply that had any."""
        self._policy, self._executor, self._recorder, self._secrets = policy, executor, recorder, secrets
        request = ModelRequest(
            system_prompt=system_prompt, messages=(), tools=executor.definitions, capabilities=capabilities
        )
        self._history = MessageHistory(client, request, recorder)
        self._truncation_count = 0
        recorder.record_system_prompt(system_prompt, (tool.name for tool in request.tools))

    async def run_turns(self, message: Message, max_turns: int) -> bool:
        """Send `message`, and return True when the policy ends the loop, or False after `max_turns` replies."""
        self._history.append_user_message(message, is_task=True)
        unsent_texts: list[str] = []
        for remaining_turn_count in reversed(range(max_turns)):
            reply = await self._history.request_reply()
            self.last_reply_text = reply.text or self.last_reply_text
            calls, is_truncated = reply.tool_calls, reply.stop_reason == "max_tokens"
            if not calls and (reply.stop_reason == "paused" or reply.has_pending_server_call):
                continue
            results = [await self._execute_call(call, calls[:index]) for index, call in enumerate(calls)]
            self._count_truncations(reply, results)
            is_whole = not (is_truncated or reply.has_pending_server_call)
            if (feedback := self._policy.evaluate_turn(Turn(calls, results, is_whole, remaining_turn_count))) is None:
                return True
            unsent_texts += filter(None, (TRUNCATION_FEEDBACK * is_truncated, redact_secrets(feedback, self._secrets)))
            # While a server tool is pending, the API accepts only tool results.
            texts, unsent_texts = ([], unsent_texts) if reply.has_pending_server_call else (unsent_texts, [])
            self._history.append_user_message(Message("user", (*results, *map(TextPart, texts))))
        return False

    async def _execute_call(self, call: ToolCall, preceding_calls: Sequence[ToolCall]) -> ToolResult:
        self._recorder.record_call(call)
        if error_message := self._policy.check_tool_call(call, preceding_calls):
            result = ToolResult(call.id, (TextPart(error_message),), is_error=True)
        else:
            result = await self._executor.execute_call(call)
        self._recorder.record_result(call, result, self._executor.is_external_tool(call.name))
        return result

    def _count_truncations(self, reply: ModelReply, results: Sequence[ToolResult]) -> None:
        """Raise `TaskError` after several consecutive replies that were cut off before any call succeeded."""
        is_wasted = reply.stop_reason == "max_tokens" and all(result.is_error for result in results)
        self._truncation_count = self._truncation_count + 1 if is_wasted else 0
        if self._truncation_count >= MAX_CONSECUTIVE_TRUNCATION_COUNT:
            raise TaskError(
                f"{self._truncation_count} replies in a row were cut off at {reply.usage.output_tokens} tokens; "
                "raise the agent's `max_tokens` in zoo.yml, or ask for less"
            )
