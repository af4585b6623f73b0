"""Describe what blocks a run, and suggest the commands that unblock it."""

import math
import shlex
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from gitflow_zoo.core.delivery import Delivery
from gitflow_zoo.core.events import SyncFailed
from gitflow_zoo.core.rules.rejection_routing import resolve_producer_tasks
from gitflow_zoo.core.state.run_state import GateReview, State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import Note, Question
from gitflow_zoo.spec.sandbox_levels import has_unconditional_human_gate
from gitflow_zoo.views import queries
from gitflow_zoo.views.code_owners import iter_approver_problems
from gitflow_zoo.views.escaping import OMITTED_OUTPUT_MARKER, get_output_tail
from gitflow_zoo.views.formatting import (
    format_cost,
    format_count,
    format_list,
    format_timestamp,
    format_usd,
    punctuate_sentence,
)
lazy from gitflow_zoo.views.delivery_notices import (
    describe_delivery_conflict,
    describe_push_outcome,
    iter_delivery_warnings,
)
lazy from gitflow_zoo.views.work_description import join_summaries

MAX_LISTED_BLOCKER_COUNT = 5
"""The maximum number of blockers of one kind that are listed individually."""

COMMENT_SUBCOMMANDS = (
    "approve",
    "reject",
    "deny",
    "answer",
    "continue",
    "rerun",
    "update",
    "resolve",
    "cancel",
    "sync",
)
"""The subcommands that can also be posted as a `/zoo` comment."""


class SuggestedCommand(Struct, frozen=True):
    """A `zoo` command that is suggested to the user, with a short description of its purpose."""

    purpose: str
    subcommand: str
    arguments: tuple[str, ...] = ()
    options: str = ""

    def format_for_shell(self, program: str, run_id: str) -> str:
        """Return the command line that runs this command on `run_id`, starting with `program`."""
        arguments = shlex.join([run_id, *self.arguments])
        # Without `--`, a run id that starts with a dash would be parsed as an option.
        trailing_parts = (self.options, "--", arguments) if run_id.startswith("-") else (arguments, self.options)
        return " ".join(filter(None, (program, self.subcommand, *trailing_parts)))

    @property
    def comment_text(self) -> str | None:
        """The equivalent `/zoo` comment, or None if the subcommand is not available in comments."""
        if self.subcommand not in COMMENT_SUBCOMMANDS:
            return None
        option_text = self.options.removeprefix("-m ").strip('"')
        return " ".join(filter(None, ("/zoo", self.subcommand, *self.arguments, option_text)))


class Blocker(Struct, frozen=True, kw_only=True):
    """One reason why a run is not progressing, with the commands that address it.

    The text fields hold unescaped text from users and models, which the renderer must escape.
    """

    headline: str
    details: tuple[str, ...] = ()
    output_tail: str = ""
    url: str | None = None
    log_url: str = ""
    commands: tuple[SuggestedCommand, ...] = ()
    merge_command: str = ""
    """The git command that merges the result, if it has no pull request."""
    review: GateReview | None = None
    task: Task | None = None
    """The task that has failed."""


ABANDONED_RUN_REASON = "No process is working on it. Finished work is kept."

WORK_IN_PROGRESS_NOTICE = Blocker(
    headline="The run has work to do.",
    commands=(
        SuggestedCommand("watch it", "log", options="--follow"),
        SuggestedCommand("resume it, if no process is running it", "sync"),
    ),
)


def list_blockers(state: State) -> list[Blocker]:
    """Return the run's blockers, preceded or replaced by the cause of a stop."""
    if state.is_abandoned:
        headline, command = f"The run has stopped. {ABANDONED_RUN_REASON}", SuggestedCommand("resume it", "sync")
        return [Blocker(headline=headline, commands=(command,)), *_list_work_blockers(state)]
    if not (state.is_stopped and state.sync_failure):
        return _list_work_blockers(state)
    stop_blocker = build_stop_blocker(state.run, state.sync_failure)
    # After any other error than a stall, the ledger may lack decisions that people have made.
    has_only_stalled = any(reason in state.sync_failure.reason for reason in state.active_stalls.values())
    return [stop_blocker, *(_list_work_blockers(state) if has_only_stalled else ())]


def build_stop_blocker(run_id: str, failure: SyncFailed) -> Blocker:
    first_line, *detail_lines = failure.reason.strip().split("\n")
    update_commands = [SuggestedCommand("have the conflict resolved", "update")] * (
        f"`zoo update {run_id}`" in failure.reason
    )
    return Blocker(
        headline=f"The run has stopped. {first_line}",
        details=tuple(detail_lines),
        log_url=failure.job_url if failure.job_url.startswith(("https://", "http://")) else "",
        commands=(*update_commands, SuggestedCommand("resume, once the cause is fixed", "sync")),
    )


def _list_work_blockers(state: State) -> list[Blocker]:
    """Return the run's allowed failures, its blockers, and a notice if it is running, has ended or has no blocker."""
    if state.terminal_status == "cancelled":
        return [Blocker(headline="The run was cancelled.", commands=(SuggestedCommand("see what happened", "log"),))]
    allowed_failures = state.tasks.list_failed_tasks(are_allowed=True)
    notices = list(_limit_blockers(map(_build_failed_task_blocker, allowed_failures), len(allowed_failures), "failed"))
    if state.terminal_status == "completed" and state.delivery:
        return [*notices, _build_completion_notice(state, state.delivery)]
    failed_tasks = [
        task for task in state.tasks.list_failed_tasks(are_allowed=False) if not has_failed_items(state, task)
    ]
    in_doubt_tasks = [task for task in state.tasks if task.status == "in_doubt"]
    reviews = [review for review in state.gates.values() if not review.is_rejected]
    in_doubt_blockers = (build_in_doubt_blocker(state, task.id, task.reason or "") for task in in_doubt_tasks)
    questions = {task.id: task.open_question for task in state.tasks.paused_tasks.values() if task.open_question}
    question_blockers = (build_question_blocker(task_id, question) for task_id, question in questions.items())
    incomplete_drafts = [task for task in state.tasks if task.omitted_draft_paths and task.status != "running"]
    blockers = [
        *_limit_blockers(map(_build_failed_task_blocker, failed_tasks), len(failed_tasks), "failed"),
        *_limit_blockers(in_doubt_blockers, len(in_doubt_tasks), "in doubt"),
        *_limit_blockers(map(_build_incomplete_draft_notice, incomplete_drafts), len(incomplete_drafts), "incomplete"),
        *_limit_blockers(question_blockers, len(questions), "asking"),
        *_limit_blockers((_build_review_blocker(state, review) for review in reviews), len(reviews), "waiting"),
        *(() if state.is_stopped else _iter_stall_blockers(state)),
        *_iter_pause_blockers(state),
    ]
    if not (state.is_stopped or state.is_abandoned) and (state.status == "running" or not blockers):
        blockers.append(WORK_IN_PROGRESS_NOTICE)
    return [*notices, *blockers]


def _limit_blockers(blockers: Iterator[Blocker], total_count: int, status: str) -> Iterator[Blocker]:
    """Yield the first `MAX_LISTED_BLOCKER_COUNT` of `blockers`, then one entry that counts the omitted ones."""
    yield from islice(blockers, MAX_LISTED_BLOCKER_COUNT)
    if total_count > MAX_LISTED_BLOCKER_COUNT:
        list_command = SuggestedCommand("list them all", "status", options="--all")
        yield Blocker(headline=f"{total_count - MAX_LISTED_BLOCKER_COUNT:,} more {status}.", commands=(list_command,))


def _limit_lines(lines: list[str], max_line_count: int) -> list[str]:
    """Return the first `max_line_count` of `lines`, then a line that counts the omitted ones."""
    omitted_count = len(lines) - max_line_count
    return [*lines[:max_line_count], f"[{format_count(omitted_count, 'more line')}]"] if omitted_count > 0 else lines


def has_failed_items(state: State, task: Task) -> bool:
    """Return True if `task` is a `foreach` parent with at least one failed item."""
    return state.tasks.is_foreach_parent(task) and state.tasks.item_status_counts[task.id]["failed"] > 0


def _build_completion_notice(state: State, delivery: Delivery) -> Blocker:
    url = queries.get_forge_url(state, delivery.branch)
    artifact_names = [
        name
        for name, artifact in queries.summarize_artifacts(state).items()
        if artifact.paths and artifact.status != "denied"
    ]
    commands: tuple[SuggestedCommand, ...] = (SuggestedCommand("see what happened", "log"),)
    if artifact_names:
        read_command = SuggestedCommand("read it", "show", (artifact_names[-1],))
        commands = (read_command, SuggestedCommand("export all the files", "export", ("out",)))
    if push_outcome := describe_push_outcome(state, delivery):
        outcome = push_outcome
    elif delivery.state == "conflicted":
        outcome, url = describe_delivery_conflict(delivery), None
        commands = (SuggestedCommand("have that resolved", "update"),)
    elif delivery.state == "merged":
        outcome = "Its result has been merged."
    elif delivery.state == "empty":
        outcome, url = "It changed nothing, so there is nothing to merge." if artifact_names else "", None
    elif delivery.state == "closed" and state.workflow.deliver != "none":
        outcome = "Its delivery was closed without a merge."
    else:
        outcome = (
            "Merge its pull request to take the result." if url else f"The result is on the branch {delivery.branch}."
        )
    details = tuple(iter_delivery_warnings(state, delivery)) if delivery.is_unmerged else ()
    return Blocker(
        headline=f"The run is complete. {outcome}".strip(),
        details=details,
        url=url,
        commands=commands,
        merge_command="" if url else _format_merge_command(state, delivery),
    )


def _format_merge_command(state: State, delivery: Delivery) -> str:
    """Return the git command that merges `delivery`, or an empty string if it cannot be merged."""
    if state.is_stopped or delivery.state != ("closed" if state.workflow.deliver == "none" else "open"):
        return ""
    prefix = "git fetch && git merge origin/" if state.start_event.is_hook_driven else "git merge "
    return f"{prefix}{state.result_branch}"


def _build_failed_task_blocker(task: Task) -> Blocker:
    if task.result == "denied" and task.is_blocked:
        blocker = build_failure_blocker(task.id, task.failure_reason, "", "is stopped")
        diff_commands = [SuggestedCommand("read the denied draft", "diff", (task.id,))] * task.has_denied_draft
        return replace(blocker, commands=(*diff_commands, *blocker.commands), task=task)
    verb = "failed, which is allowed" if task.has_allowed_failure else "failed"
    blocker = build_failure_blocker(task.id, task.reason or task.failure_reason, task.captured_output, verb)
    return replace(blocker, commands=(*_suggest_inspection_commands(task), *blocker.commands), task=task)


def _build_incomplete_draft_notice(task: Task) -> Blocker:
    return Blocker(
        headline=f"The unfinished draft of {task.id} lacks its changes to {format_list(task.omitted_draft_paths)}.",
        details=("They were not allowed, or conflicted with the new base. Its next attempt is told so.",),
    )


def _suggest_inspection_commands(task: Task) -> Iterator[SuggestedCommand]:
    if task.transcripts:
        yield SuggestedCommand("see what it did", "transcript", (task.id,))
    elif get_output_tail(task.captured_output).startswith(OMITTED_OUTPUT_MARKER):
        yield SuggestedCommand("read its earlier output", "transcript", (task.id,))
    if task.has_partial_draft:
        yield SuggestedCommand("read its unfinished draft", "diff", (task.id,))


def build_question_blocker(task_id: str, question: Question) -> Blocker:
    return Blocker(
        headline=f"{task_id} has a question.",
        details=tuple(question.list_lines()),
        commands=(SuggestedCommand("answer it", "answer", (task_id,), '-m "your answer"'),),
    )


def build_turn_limit_blocker(state: State, task_id: str, reason: str) -> Blocker:
    task = state.tasks.get(task_id)
    return Blocker(
        headline=f"{task_id} is paused: {punctuate_sentence(reason)} The work so far is kept.",
        commands=(*(_suggest_inspection_commands(task) if task else ()), SuggestedCommand("resume it", "continue")),
    )


def build_failure_blocker(task_id: str, reason: str, captured_output: str, verb: str = "failed") -> Blocker:
    first_line, *detail_lines = reason.strip().split("\n")
    return Blocker(
        headline=f"{task_id} {verb}: {punctuate_sentence(first_line) if not detail_lines else first_line}",
        details=tuple(_limit_lines(detail_lines, 20)),
        output_tail=get_output_tail(captured_output),
        commands=(SuggestedCommand("try again", "rerun", (task_id,)),),
    )


def build_in_doubt_blocker(state: State, task_id: str, reason: str) -> Blocker:
    """Build the blocker for a task in doubt. `--done` is not suggested if its stage declares outputs."""
    stage = state.workflow.stages.get(task_id.partition("/")[0])
    task = state.tasks.get(task_id)
    done_command = SuggestedCommand("mark it as done", "resolve", (task_id,), "--done")
    return Blocker(
        headline=f"{task_id} is in doubt: {punctuate_sentence(reason)}",
        details=("Check whether its side effects occurred, then resolve it.",),
        commands=(
            *(_suggest_inspection_commands(task) if task else ()),
            *([] if stage and stage.outputs else [done_command]),
            SuggestedCommand("run it again", "resolve", (task_id,), "--retry"),
            SuggestedCommand("mark it as failed", "resolve", (task_id,), "--fail"),
        ),
    )


def _build_unsynced_merge_blocker(state: State, review: GateReview) -> Blocker:
    return Blocker(
        headline=f"{review.gate} (round {review.round}) was merged, but no sync has recorded that yet.",
        details=("The sync checks whether the merge counts as an approval.",),
        url=queries.get_forge_url(state, review.branch),
        commands=(SuggestedCommand("record the merge and continue", "sync"),),
    )


def _build_review_blocker(state: State, review: GateReview) -> Blocker:
    if state.unsynced_gate_changes.get(review.gate) == "merged":
        return _build_unsynced_merge_blocker(state, review)
    tasks = queries.get_tasks_under_review(state, review)
    paths = queries.list_output_paths(submission.outputs for submission in review.submissions.values())
    gate_arguments = (review.gate,)
    commands: tuple[SuggestedCommand, ...]
    if review.is_human_submission:
        requirement = "work"
        unedited_tasks = [task for task in tasks if task.outputs == task.template_files]
        next_task = (unedited_tasks or tasks or [state.tasks[review.stage]])[0]
        output_paths = queries.list_output_paths([next_task.outputs])
        file_names = tuple(path.rstrip("/").rpartition("/")[2] for path in output_paths)
        details = _limit_lines(next_task.summary.strip().split("\n"), 30)
        for note in next_task.notes[-MAX_LISTED_BLOCKER_COUNT:]:
            if note.by == "zoo" and note.round == next_task.round - 1:
                details += _format_note_lines(note)
        commands = (
            SuggestedCommand("export the template files", "export", ("out",)),
            SuggestedCommand("submit your files", "submit", (next_task.id, *file_names)),
            SuggestedCommand("decline", "deny", gate_arguments),
        )
    else:
        requirement = "a decision"
        details = [f"Under review: {format_list(paths)}"] if paths else []
        producers = resolve_producer_tasks(state, tasks)
        if len(producers) == 1 and producers[0].summary:
            details += ["", *_limit_lines(join_summaries(producers[0], producers[0].summary).splitlines(), 12), ""]
        full_diff_command = SuggestedCommand("read all that an approval merges", "diff", gate_arguments, "--full")
        commands = (
            SuggestedCommand("read what changed" if review.round > 1 else "read it", "diff", gate_arguments),
            *([full_diff_command] if review.round > 1 else []),
            SuggestedCommand("approve it and continue", "approve", gate_arguments),
            SuggestedCommand("have it redone", "reject", gate_arguments, '-m "what to change"'),
            SuggestedCommand("deny it, with no new round", "deny", gate_arguments),
        )
    approvers = queries.describe_approvers(state, review, default_label="a person")
    deadline_clause = f", by {format_timestamp(deadline)}" if (deadline := state.get_review_deadline(review)) else ""
    return Blocker(
        headline=f"{review.gate} (round {review.round}) needs {requirement} from {approvers}{deadline_clause}.",
        details=(*details, *_iter_review_warnings(state, review, tasks)),
        url=queries.get_forge_url(state, review.branch),
        commands=commands,
        review=review,
    )


def _format_note_lines(note: Note) -> list[str]:
    return _limit_lines(f"{note.location}: {note.text}".removeprefix(": ").splitlines(), 30)


def _iter_review_warnings(state: State, review: GateReview, tasks: list[Task]) -> Iterator[str]:
    approved_by, missing_vote_count = queries.get_vote_status(state, review)
    if approved_by and review.gate in state.unsynced_gate_changes:
        yield f"Outdated: {format_list(approved_by)} approved an earlier commit. No sync has recorded the newer ones."
    elif approved_by:
        quorum_status = (
            f"it still needs {queries.describe_missing_approvals(state, review)}"
            if missing_vote_count
            else "that is enough to merge it"
        )
        yield f"Approved by {format_list(approved_by)}; {quorum_status}."
    yield from iter_approver_problems(state, review)
    if review.reopen_reason:
        yield f"Reopened: {punctuate_sentence(review.reopen_reason)}"
    if human_review_reason := next((task.human_review_reason for task in tasks if task.human_review_reason), None):
        yield f"Left to a person: {punctuate_sentence(human_review_reason)}"
    yield from (f"Fix first: {error}" for error in review.validation_errors[:MAX_LISTED_BLOCKER_COUNT])
    for note in queries.list_edit_conflicts(state, tasks)[:MAX_LISTED_BLOCKER_COUNT]:
        yield from _format_note_lines(note)
    if dropped_paths := [path for task in tasks for path in task.dropped_paths]:
        yield f"Written but not kept, because they are ignored or are not outputs: {format_list(dropped_paths)}"
    if irreversible_stages := find_irreversible_dependents(state, review.stage):
        yield f"Approval leads to {format_list(irreversible_stages)}, which cannot be undone."


def find_irreversible_dependents(state: State, stage_name: str) -> list[str]:
    """Return the `once` stages that may run after `stage_name` is approved, with no further human approval."""
    stages, reachable, stack = state.workflow.stages, {stage_name}, [stage_name]
    while stack:
        for name in state.tasks.dependent_stages[stack.pop()]:
            if name not in reachable and not stages[name].compensates:
                reachable.add(name)
                if not _requires_human_approval(state, name):
                    stack.append(name)
    once_stages = (name for name in reachable - {stage_name} if stages[name].once)
    pending_stages = (name for name in once_stages if not state.has_final_result(state.tasks[name]))
    return sorted(pending_stages, key=state.tasks.stage_indexes.__getitem__)


def _requires_human_approval(state: State, stage_name: str) -> bool:
    """Return True if `stage_name` has an unconditional gate that only a human can approve."""
    stage = state.workflow.stages[stage_name]
    return not stage.is_optional and has_unconditional_human_gate(state.workflow, stage)


def _iter_stall_blockers(state: State) -> Iterator[Blocker]:
    """Yield one blocker for each distinct stall reason."""
    stall_reasons = state.active_stalls
    for reason in islice(dict.fromkeys(stall_reasons.values()), MAX_LISTED_BLOCKER_COUNT):
        stalled_names = format_list([name for name in stall_reasons if stall_reasons[name] == reason])
        first_line, *detail_lines = reason.strip().split("\n")
        yield Blocker(
            headline=f"{stalled_names} cannot go on: {punctuate_sentence(first_line)}",
            details=tuple(_limit_lines(detail_lines, 20)),
            commands=(SuggestedCommand("resume, once the cause is fixed", "sync"),),
        )


def _iter_pause_blockers(state: State) -> Iterator[Blocker]:
    """Yield a blocker for tasks at their turn limit, for an exhausted budget, or for a stage that the pace pauses."""
    paused_tasks = state.tasks.list_tasks_at_turn_limit()
    turn_limit_blockers = (build_turn_limit_blocker(state, task.id, task.reason or "") for task in paused_tasks)
    yield from _limit_blockers(turn_limit_blockers, len(paused_tasks), "paused")
    if state.is_blocked_by_budget:
        if state.usage.usd < state.budget.usd:
            budget_usd, purpose = state.budget.usd, f"allow {state.workflow.budget.tokens:,} more tokens"
        else:
            budget_usd = math.ceil(state.usage.usd + max(state.workflow.budget.usd, 1))
            purpose = f"allow {format_usd(budget_usd)} in all"
        yield Blocker(
            headline=f"The budget is spent: {format_cost(state.usage) or 'it is set to 0'}. The work so far is kept.",
            commands=(SuggestedCommand(purpose, "continue", options=f"--budget {budget_usd:.15g}"),),
        )
        return
    paused_stages = filter(state.is_stage_paused, state.tasks.ready_by_stage)
    if next_stage := min(paused_stages, key=state.tasks.stage_indexes.__getitem__, default=None):
        continue_command = SuggestedCommand(f"run {next_stage}", "continue")
        yield Blocker(headline=f"Paused before {next_stage}.", commands=(continue_command,))
