"""The input and the result of a job, which has no access to the run's Git objects or ledger."""

import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from msgspec import Struct

from gitflow_zoo.core.transcripts import TranscriptEntry
from gitflow_zoo.core.values import AnsweredQuestion, ForeachItem, Note, NoteAnswer, Question, Usage, find_covering_path
from gitflow_zoo.execution.launcher import ProcessLauncher
from gitflow_zoo.execution.sandbox.policy import SandboxPolicy
from gitflow_zoo.spec.agent_config import Agent, TranscriptMode
from gitflow_zoo.spec.model import Artifact, Stage
from gitflow_zoo.spec.sandbox_levels import select_command_servers
lazy from gitflow_zoo.execution.forge_reader import ForgeReader


class ArtifactBinding(Struct, frozen=True):
    """An artifact and its paths in the workspace."""

    artifact: Artifact
    paths: tuple[str, ...]
    """Relative to the workspace, in order. A directory ends in `/`. Empty for an input that is absent."""


class CancellationToken:
    """A request to cancel an attempt, which any thread can make."""

    def __init__(self) -> None:
        self.cancelled_event = threading.Event()
        self.cancel_callback: Callable[[], None] | None = None
        """Interrupts the worker's blocking call. The worker must set this before it checks `cancelled_event`."""

    def request_cancellation(self) -> None:
        self.cancelled_event.set()
        if callback := self.cancel_callback:
            callback()


class JobMonitor(Protocol):
    """The engine's callbacks for a running attempt. Every method may be called from the worker's thread."""

    def emit_output(self, text: str) -> None:
        """Display `text`, which must already be redacted, as live output. It is never stored."""

    def has_budget(self) -> bool:
        """Return True if the run's budget allows another model call."""

    def get_remaining_usd(self) -> float:
        """Return the part of the run's budget that is not spent, which is never negative."""

    def record_usage(self, usage: Usage, model: str) -> None:
        """Record the usage of calls to `model`, including one that failed midway. `model` is empty if unknown."""

    def validate_outputs(self) -> list[str]:
        """Return an error message for each output that is missing or invalid in the workspace."""


class RepositoryReader(Protocol):
    """Reads the run's base commit, which a stage's programs cannot change."""

    def read_instructions(self) -> tuple[str, bytes] | None:
        """Return the name and content of the repository's instructions for agents, or None if it has none."""

    def read_file(self, path: str) -> bytes | None:
        """Return the content of `path`, or None if it is not a regular file."""

    def list_paths(self, max_count: int) -> list[str]:
        """Return at most `max_count` sorted paths. A directory whose content is omitted ends in `/`."""


class SourceChanges(NamedTuple):
    """For a draft that an earlier run accepted, two unified diffs."""

    input_diff: str
    edit_diff: str
    """What people changed in the draft."""


class Job(Struct, frozen=True, kw_only=True):
    """Everything that a worker needs for one attempt of one task."""

    run: str
    task: str
    round: int
    stage: Stage
    agent: Agent | None
    """None for a `run` stage."""
    prompt: str
    """The stage's prompt, rendered."""
    role_description: str = ""
    params: Mapping[str, Any]
    file_params: Mapping[str, str] = {}
    """The `file` params that have a value, and their paths in the workspace."""
    event: Mapping[str, Any] | None = None
    issue: Mapping[str, Any] | None = None
    pull: Mapping[str, Any] | None = None
    """`run.pull`. Looking up `diff`, which is not among its keys, reads a blob."""
    item: ForeachItem | None
    item_files: tuple[str, ...] = ()
    """The paths of the workspace's files that its items name, except those that an input names."""
    inputs: Mapping[str, ArtifactBinding]
    outputs: Mapping[str, ArtifactBinding]
    """Their parent directories exist."""
    notes: tuple[Note, ...]
    """The notes of every round, oldest first."""
    answered_note_count: int
    """The number of leading `notes` that earlier rounds handled. The rest are open."""
    is_revision: bool
    """Whether the output paths contain the previous draft."""
    read_only_paths: frozenset[str] = frozenset()
    """The inputs and the spec's own files that are not outputs. Changes to them are dropped, also inside an output."""
    visible_workspace: Path | None = None
    """The path at which programs see `workspace` inside their sandbox."""
    omitted_draft_paths: tuple[str, ...] = ()
    """The files whose changes by an unfinished attempt were not kept."""
    is_resumed: bool = False
    """Whether the output paths contain what an earlier attempt wrote before it failed or was interrupted."""
    previous_summary: str = ""
    """The summary of the previous draft."""
    previous_failure: str = ""
    """Why the previous attempt failed, if it did."""
    answered_questions: tuple[AnsweredQuestion, ...] = ()
    can_ask_question: bool = False
    date: str = ""
    """Today's date in UTC."""
    repository: RepositoryReader | None = None
    """None for a `run` stage."""
    forge_reader: ForgeReader | None = None
    """None unless the stage requires `forge_read`."""
    write_fixtures: Callable[[Job], JobOutcome] | None = None
    """Replaces `agent` in a run with fixtures."""
    read_source_changes: Callable[[], SourceChanges] | None = None
    """Set if the draft is a result of an earlier run."""
    read_draft_diff: Callable[[], str] = str
    """Returns what the draft at the output paths changes in the files that the task started from."""
    transcript_mode: TranscriptMode = "default"
    workspace: Path
    previous_outputs_directory: Path
    """Contains the previous round's outputs at their relative paths. It is empty in round 1."""
    scratch_directory: Path
    """Outside the workspace and exclusive to this attempt. It may contain files of an earlier attempt."""
    idempotency_key: str
    environ: Mapping[str, str]
    """The engine's whole environment, from which the worker takes only what the stage may see."""
    secrets: tuple[str, ...]
    """Every secret value that the engine knows, to be redacted from whatever the worker reports."""
    cancellation_token: CancellationToken
    monitor: JobMonitor
    launcher: ProcessLauncher
    """Starts every process of the attempt."""
    sandbox: SandboxPolicy
    """The policy of its command, command agent or `shell` tool."""

    @property
    def has_program_agent(self) -> bool:
        return self.agent is not None and self.agent.is_program

    @property
    def edits_input(self) -> bool:
        """Whether an output starts with the content of an input or of an item's file."""
        output_paths = {path for binding in self.outputs.values() for path in binding.paths}
        has_item_file = any(find_covering_path(path, output_paths) for path in self.item_files)
        return has_item_file or any(name in self.inputs for name in self.outputs)

    @property
    def can_run_programs(self) -> bool:
        return can_stage_run_programs(self.stage, self.agent)


def can_stage_run_programs(stage: Stage, agent: Agent | None) -> bool:
    """Return True if anything other than the built-in agent's file tools can access the workspace."""
    return agent is None or agent.is_program or "shell" in stage.requires or bool(select_command_servers(stage, agent))


class JobOutcome(Struct, frozen=True, kw_only=True):
    """The result of an attempt, with secrets redacted. The engine validates and collects the outputs itself."""

    status: Literal["ok", "exited", "failed", "stopped", "budget", "paused"]
    """`exited`: a program exited with a non-zero status. `failed`: any other error, such as a timeout.
    `stopped`: cancelled through `Job.cancellation_token`. `budget`: the budget did not allow the next model call.
    `paused`: the agent has a `question`, or has used all its turns."""
    question: Question | None = None
    reason: str = ""
    """One line. Empty if `status` is `ok`."""
    process_output: str = ""
    """The program's standard output and standard error, without the middle beyond a million characters."""
    summary: str = ""
    """The author's summary of the work, for the reviewer."""
    answers: tuple[NoteAnswer, ...] = ()
    transcript: tuple[TranscriptEntry, ...] = ()
    """What an agent was sent and what it did. Unlike the other fields, the engine redacts it."""


def build_system_error_outcome(error: OSError | ValueError) -> JobOutcome:
    """Return the outcome for an error such as a full disk, the process limit, or a NUL in a variable."""
    return JobOutcome(status="failed", reason=f"the task could not run: {error}")
