"""Construction of the attempt requests for a replayed draft and for its judge."""

import os
from collections.abc import Mapping

from msgspec.structs import replace

from gitflow_zoo.agents.prompt_files import wrap_in_code_fence
from gitflow_zoo.core.reducers.run_events import apply_event
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.text_sanitization import abbreviate_text
from gitflow_zoo.core.values import ArtifactMap, ArtifactVersion, flatten_artifacts, format_utc_date
from gitflow_zoo.engine.artifact_diff import diff_artifact_versions
from gitflow_zoo.engine.input_resolver import InputResolver, ResolvedInput, get_input_versions
from gitflow_zoo.engine.replay.rejections import Rejection
from gitflow_zoo.engine.replay.replay_inputs import Replay
from gitflow_zoo.engine.tasks.attempt import AttemptRequest
from gitflow_zoo.engine.tasks.job_builder import JobBuilder
from gitflow_zoo.execution.review_notes import format_review_notes
from gitflow_zoo.spec.agent_config import Agent
from gitflow_zoo.spec.model import Gate, Role, Workflow

JUDGE_ROLE_NAME = "(judge)"
"""The name of the judge's role and gate. No spec can declare it."""
MAX_SECTION_CHARACTERS = 40_000

_JUDGE_PROMPT = """\
Reviewers rejected an earlier draft of {outputs}. The workspace has a new draft, whose author has seen neither the \
earlier draft nor the notes. Judge the new draft; do not change it.
Your verdict's `decision` is `approve` if the new draft already meets every open note below, and otherwise `reject`. \
A note that does not apply to it counts as met. A suggestion is met by any wording that solves the same problem. \
Judge nothing else. Its `notes` say in a sentence for each open note how it is met or missed.

The reviewers' notes. Those that are not open are only context:
{notes}

The rejected draft, as a diff:
{rejected_diff}
"""


def add_judge_gate(workflow: Workflow, stage_name: str, judge: Agent) -> Workflow:
    """Return `workflow` with a gate on `stage_name` at which `judge` decides, with no shell or network tool."""
    capabilities = ("file_read",) if "file_read" in judge.capabilities else ()
    return replace(
        workflow,
        stages=workflow.stages | {stage_name: replace(workflow.stages[stage_name], gate=JUDGE_ROLE_NAME)},
        gates=workflow.gates | {JUDGE_ROLE_NAME: Gate(approver=JUDGE_ROLE_NAME)},
        roles=workflow.roles | {JUDGE_ROLE_NAME: Role(kind="agent", capabilities=capabilities)},
    )


class _ReplayInputResolver(InputResolver):
    def __init__(self, replay: Replay) -> None:
        state = State(replay.start_event)
        if previous_run_event := replay.source_context.state.reuse.previous_run_event:
            apply_event(state, previous_run_event)
        super().__init__(replay.source_context.with_state(state))
        self._inputs = replay.inputs

    def resolve_inputs(self, task: Task) -> dict[str, ResolvedInput | None]:
        return self._inputs


class ReplayJobBuilder(JobBuilder):
    """Builds the requests of `replay`, whose workflow must come from `add_judge_gate`."""

    def __init__(self, replay: Replay, author: Agent, judge: Agent, environ: Mapping[str, str]) -> None:
        input_resolver = _ReplayInputResolver(replay)
        super().__init__(input_resolver.context, input_resolver, environ)
        self._replay, self._author, self._judge = replay, author, judge

    def resolve_agent(self, role: str) -> Agent:
        return self._judge if role == JUDGE_ROLE_NAME else self._author

    def build_draft_request(self) -> AttemptRequest:
        return self._detach_from_run(self.build_task_request(self._replay.task, 1))

    def build_judge_request(self, outputs: ArtifactMap, diff: str, rejection: Rejection) -> AttemptRequest:
        """Return the request that judges the new draft `outputs`, which has `diff`, by the notes of `rejection`."""
        notes = format_review_notes(rejection.earlier_notes + rejection.notes, len(rejection.earlier_notes))
        instructions = _JUDGE_PROMPT.format(
            outputs=", ".join(f"`{name}`" for name in outputs) or "this task",
            notes=_format_section(notes),
            rejected_diff=_format_section(self.diff_from_inputs(rejection.draft, rejection.base)),
        )
        # The judge's prompt shows an output file, but not what has changed in a directory.
        if any(path.endswith("/") for path in flatten_artifacts(outputs)):
            instructions += f"\nThe new draft, as a diff:\n{_format_section(diff)}\n"
        task = replace(self._replay.task, round=1, outputs=outputs)
        return self._detach_from_run(self.build_agent_review_request(task.id, [task], instructions))

    def diff_from_inputs(self, draft: ArtifactVersion, base: str) -> str:
        """Return the diff to `draft` from the task's inputs or else from the commit `base`."""
        input_entries = flatten_artifacts(get_input_versions(self._replay.inputs))
        base_tree, artifact_tree = self.context.trees.get_commit_tree(base), self.context.artifact_tree
        old_entries = {
            path: input_entries.get(path) or artifact_tree.extract_artifact(base_tree, path) for path in draft
        }
        return self.context.secret_filter.mask_text(diff_artifact_versions(self.context, old_entries, draft))

    def _detach_from_run(self, request: AttemptRequest) -> AttemptRequest:
        """Return `request` with the past attempt's date, no transcript, and an idempotency key that no run has."""
        job_fields = {
            "date": format_utc_date(self._replay.started_at),
            "idempotency_key": os.urandom(16).hex(),
            "transcript_mode": "none",
        }
        return replace(request, create_job=lambda *arguments: replace(request.create_job(*arguments), **job_fields))


def _format_section(text: str) -> str:
    return wrap_in_code_fence(abbreviate_text(text, MAX_SECTION_CHARACTERS))
