"""The tool of the `shell` capability, which runs plain bash in the environment of a `run` stage."""

import asyncio
from functools import cached_property
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from gitflow_zoo.agents.presets.pricing import price_reported_tokens
from gitflow_zoo.agents.tools.base import Tool, define_tool
from gitflow_zoo.execution.environment import prepare_process_spec
from gitflow_zoo.execution.job import CancellationToken, Job
from gitflow_zoo.execution.launcher import ProcessSpec
from gitflow_zoo.execution.process import OutputCapture, run_process
from gitflow_zoo.execution.usage_report import record_reported_usage

MAX_OUTPUT_CHARACTERS = 10_000_000
_RESET_OPTIONS_COMMAND = "set +e +o pipefail; "
"""Undoes the launcher's options. It shares the script's first line, so that bash reports the right line numbers."""


class ShellArguments(Struct):
    """Run a bash script at the root of the workspace, for at most `timeout` seconds. Each call
    is a new shell with no input, and whatever it leaves running is ended."""

    command: str
    timeout: Annotated[float, Meta(gt=0)] = 600


class AgentShell:
    """Runs the model's commands in the workspace of `job`."""

    def __init__(self, job: Job, cancellation_token: CancellationToken) -> None:
        self._job = job
        self._cancellation_token = cancellation_token

    def build_tool(self) -> Tool:
        return define_tool("shell", ShellArguments, self._run_command)

    async def _run_command(self, arguments: ShellArguments) -> str:
        job = self._job
        try:
            outcome = await asyncio.to_thread(
                run_process,
                job.launcher,
                replace(self._base_spec, command=_RESET_OPTIONS_COMMAND + arguments.command),
                output_capture=OutputCapture(job.secrets, job.monitor.emit_output, MAX_OUTPUT_CHARACTERS),
                cancellation_token=self._cancellation_token,
                timeout=arguments.timeout,
            )
        finally:
            record_reported_usage(job, price_reported_tokens)
        return f"{outcome.process_output}\n[{outcome.reason or 'the command succeeded'}]"

    @cached_property
    def _base_spec(self) -> ProcessSpec:
        """The spec that all commands share. It is cached because preparing it rewrites the attempt's files."""
        return prepare_process_spec(self._job, command="")
