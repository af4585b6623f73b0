"""One attempt of the built-in agent: its tools, its prompt and the policy that ends its loop."""

from collections.abc import Sequence
from contextlib import AsyncExitStack

from gitflow_zoo.agents.completion_checker import CompletionChecker
from gitflow_zoo.agents.event_context import collect_event_texts
from gitflow_zoo.agents.loop import AgentLoop, Turn
from gitflow_zoo.agents.model_client import BudgetExceededError, ModelClient
from gitflow_zoo.agents.prompt import build_agent_prompt, build_first_message
from gitflow_zoo.agents.providers.base import ToolCall
from gitflow_zoo.agents.tools.ask_user import QuestionTool
from gitflow_zoo.agents.tools.base import Tool
from gitflow_zoo.agents.tools.executor import ToolExecutor
from gitflow_zoo.agents.tools.file_read import build_file_read_tools
from gitflow_zoo.agents.tools.outputs import OutputTools
from gitflow_zoo.agents.tools.shell import AgentShell
from gitflow_zoo.agents.transcript_recorder import TranscriptRecorder
from gitflow_zoo.core.redaction import redact_secrets
from gitflow_zoo.errors import TaskError
from gitflow_zoo.execution.job import CancellationToken, Job, JobOutcome, build_system_error_outcome
from gitflow_zoo.execution.review_notes import get_note_text_id
from gitflow_zoo.spec.agent_config import Agent
lazy from gitflow_zoo.agents.tools.forge_read import build_forge_read_tools
lazy from gitflow_zoo.agents.tools.mcp_servers import start_mcp_servers

MAX_DISPLAYED_CALL_CHARACTERS = 200
MAX_WARNING_TURN_COUNT = 10
"""The model is warned when this many turns remain, or a quarter of all turns if that is fewer."""


class AgentSession:
    """Also the `TurnPolicy` of a stage: it displays and allows every call, and ends the loop when the work is done."""

    def __init__(self, job: Job, agent: Agent) -> None:
        self._job, self._agent = job, agent
        self.tool_cancellation_token = CancellationToken()
        self.recorder = TranscriptRecorder(keep_external_results=job.transcript_mode == "full")
        self._output_tools, self._question_tool = OutputTools(job), QuestionTool()
        self._completion_checker = CompletionChecker(job, self._output_tools)
        self._loop: AgentLoop | None = None

    @property
    def last_reply_text(self) -> str:
        return self._loop.last_reply_text if self._loop else ""

    async def run_attempt(self) -> JobOutcome:
        job = self._job
        async with AsyncExitStack() as exit_stack:
            # Catch inside the stack, because an MCP client wraps exceptions that propagate through it in a group.
            try:
                tools = await self._start_tools(exit_stack)
                client = ModelClient(self._agent, job.environ, job.monitor, job.secrets)
                exit_stack.push_async_callback(client.close)
                return await self._run_conversation(client, tools)
            except BudgetExceededError:
                return JobOutcome(status="budget", reason="the run's budget is spent")
            except TaskError as error:
                return JobOutcome(status="failed", reason=str(error))
            except (OSError, ValueError) as error:
                return build_system_error_outcome(error)

    async def _start_tools(self, exit_stack: AsyncExitStack) -> list[Tool]:
        job, capabilities = self._job, self._job.stage.requires
        tools = build_file_read_tools(job, self._agent) if "file_read" in capabilities else []
        tools += self._output_tools.build_tools()
        if "shell" in capabilities:
            tools.append(AgentShell(job, self.tool_cancellation_token).build_tool())
        if job.forge_reader:
            exit_stack.callback(job.forge_reader.close)
            tools += build_forge_read_tools(job.forge_reader)
        if job.can_ask_question:
            tools.append(self._question_tool.build_tool())
        if servers := {name: server for name, server in self._agent.mcp.items() if name in capabilities}:
            tools += await start_mcp_servers(job, servers, exit_stack, self.tool_cancellation_token)
        return tools

    async def _run_conversation(self, client: ModelClient, tools: Sequence[Tool]) -> JobOutcome:
        job, agent = self._job, self._agent
        context_tokens = (await client.get_limits()).context_tokens
        prompt = build_agent_prompt(job, context_tokens)
        long_texts = {get_note_text_id(number): note.text for number, note in enumerate(job.notes, 1)}
        long_texts |= collect_event_texts(job)
        self._loop = AgentLoop(
            client,
            self,
            system_prompt=prompt.system,
            executor=ToolExecutor(tools, job.secrets, context_tokens, long_texts),
            recorder=self.recorder,
            secrets=job.secrets,
            capabilities=job.stage.requires,
        )
        if not await self._loop.run_turns(build_first_message(prompt), agent.max_turns):
            reason = f"the model had not finished after {agent.max_turns} turns, the `max_turns` of `{agent.name}`"
            return JobOutcome(status="paused", reason=reason)
        if question := self._question_tool.question:
            return JobOutcome(status="paused", reason="it has a question", question=question)
        summary = self._output_tools.summary or self.last_reply_text
        return JobOutcome(status="ok", summary=summary, answers=self._output_tools.answers)

    def check_tool_call(self, call: ToolCall, preceding_calls: Sequence[ToolCall]) -> str | None:
        subject = next((call.arguments[key] for key in ("command", "pattern", "path") if key in call.arguments), "")
        first_line = redact_secrets(f"[{call.name}] {subject}", self._job.secrets).partition("\n")[0]
        self._job.monitor.emit_output(first_line[:MAX_DISPLAYED_CALL_CHARACTERS].rstrip() + "\n")
        return None

    def evaluate_turn(self, turn: Turn) -> str | None:
        if self._question_tool.question or (feedback := self._completion_checker.evaluate_turn(turn)) is None:
            return None
        if turn.remaining_turn_count == max(min(MAX_WARNING_TURN_COUNT, self._agent.max_turns // 4), 1):
            warning = f"Turns left: {turn.remaining_turn_count}. Finish the most important work, and leave it valid."
            return f"{feedback}\n\n{warning}".strip()
        return feedback
