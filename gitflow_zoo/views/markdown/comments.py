"""Render the forge comments that ledger events trigger.

A comment's key depends only on the ledger, so each comment is posted once.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.forge_view import CommentView
from gitflow_zoo.core.rules.posting import is_post_only_workflow
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.values import flatten_artifacts
from gitflow_zoo.git.push_refusal import WORKFLOW_DIRECTORY
from gitflow_zoo.spec.artifact_paths import WHOLE_TREE_PATH
from gitflow_zoo.views.blockers import (
    COMMENT_SUBCOMMANDS,
    MAX_LISTED_BLOCKER_COUNT,
    build_failure_blocker,
    build_in_doubt_blocker,
    build_question_blocker,
    build_turn_limit_blocker,
    has_failed_items,
)
from gitflow_zoo.views.escaping import escape_markdown, escape_markdown_with_code, format_code_span
from gitflow_zoo.views.formatting import format_list, punctuate_sentence
from gitflow_zoo.views.markdown import round_summary
from gitflow_zoo.views.markdown.elements import (
    build_path_url,
    format_bullet_list,
    format_commit_link,
    format_link,
    format_markdown_table,
    format_transcript_links,
    join_blocks_within_limit,
)
from gitflow_zoo.views.markdown.file_preview import ContentReader
from gitflow_zoo.views.markdown.gate_pull_request import PREMATURE_MERGE_WARNING, filter_valid_logins
from gitflow_zoo.views.markdown.review_history import ReviewHistory, ReviewRound
from gitflow_zoo.views.markdown.tracking_issue import format_blocker_markdown, format_copyable_command
from gitflow_zoo.views.queries import (
    filter_pending_voters,
    get_forge_url,
    get_tasks_under_review,
    list_edit_conflicts,
    list_output_paths,
)

COMMENT_COMMAND_HELP = format_markdown_table(
    ["Comment", "What it does"],
    [
        ["`/zoo approve [TASK]`", "accepts the work at a gate"],
        ["`/zoo reject [TASK] NOTES`", "has it redone with your notes"],
        ["`/zoo deny [TASK]`", "denies the work, which is not redone"],
        ["`/zoo answer [TASK] TEXT`", "answers an agent's question"],
        ["`/zoo continue [--budget USD]`", "resumes a paused run"],
        ["`/zoo rerun TASK [NOTES]`", "redoes a task, and whatever that changes"],
        ["`/zoo update`", "moves the run onto the tip of its base branch"],
        ["`/zoo resolve TASK --done`", "marks a task in doubt as done; or `--retry`, or `--fail`"],
        ["`/zoo cancel`", "stops the run and closes its gates"],
        ["`/zoo sync`", "checks for new decisions and runs the tasks that are ready"],
    ],
)
_RESUMING_EVENT_TYPES = (ev.ReworkRequested, ev.RunRevised, ev.RunContinued, ev.QuestionAnswered)
_EDIT_CONFLICT_NOTICE = "⚠️ An edit conflicts with this round, and is not in it. The description shows both versions."
_DROPPED_WORKFLOW_ADVICE = "No stage may change a workflow file. If you need that change, commit it yourself."
_FAILED_RUN_NOTICE = "**The run has failed.** To redo a task, comment `/zoo rerun TASK`."
_NEW_COMMENT_HINT = "Post the command in a new comment: editing this one does nothing."


def format_mentions(users: Iterable[str]) -> str:
    return "".join(f"@{login} " for login in filter_valid_logins(dict.fromkeys(users))[:15])


def _list_dropped_workflows(event: ev.TaskFinished) -> list[str]:
    """Return the workflow files that a task changed although they seem to be in its output, the whole repository."""
    paths = [path for path in event.dropped if path.startswith(f"{WORKFLOW_DIRECTORY}/")]
    return paths if paths and WHOLE_TREE_PATH in flatten_artifacts(event.outputs) else []


class CommentRenderer:
    """Renders the comments on a run's pull requests, its tracking issue and the issue that triggered it."""

    def __init__(
        self, state: State, history: ReviewHistory, repository_url: str | None, content_reader: ContentReader
    ) -> None:
        self.state = state
        self.history = history
        self.repository_url = repository_url
        self.content_reader = content_reader

    def render_comments_since(self, since_seq: int) -> Iterator[CommentView]:
        """Yield the comments for the events after `since_seq`, in ledger order."""
        failure_count = 0
        for event in self.state.events:
            if isinstance(event, _RESUMING_EVENT_TYPES) and event.signal:
                failure_count = 0
            if isinstance(event, ev.TaskMarkedInDoubt | ev.TaskPaused) or (
                isinstance(event, ev.TaskFailed) and not event.retry_at
            ):
                # One cause can fail thousands of items. The tracking issue counts the failures that get no comment.
                failure_count += 1
                if event.seq > since_seq and failure_count <= MAX_LISTED_BLOCKER_COUNT:
                    yield from self._render_stop_comment(event)
            elif event.seq > since_seq:
                if isinstance(event, ev.RunEnded) and event.status == "failed" and not failure_count:
                    yield self._build_starter_comment(event, "❌", _FAILED_RUN_NOTICE)
                yield from self._render_gate_comments(event)
                yield from self._render_run_comments(event)
                if event.seq in self.history.review_requests.stale_voters_by_seq:
                    yield from self._render_stale_approval_comment(event)

    def _build_comment(self, event: ev.AnyEvent, *blocks: str) -> CommentView:
        return CommentView(
            key=f"event-{event.seq}",
            text=join_blocks_within_limit(blocks),
            branch=self.history.branch_by_seq.get(event.seq),
        )

    def _build_starter_comment(self, event: ev.AnyEvent, symbol: str, text: str, *blocks: str) -> CommentView:
        """Build a comment that mentions whoever started the run. Without a tracking issue, use a pull request."""
        comment = self._build_comment(event, f"{symbol} {format_mentions([self.state.start_event.by])}{text}", *blocks)
        if comment.branch or None in self.state.forge_links:
            return comment
        # Only earlier links count, so that a later sync looks for the comment on the same pull request.
        links = (
            earlier for earlier in reversed(self.state.events[: event.seq]) if isinstance(earlier, ev.ForgeItemLinked)
        )
        return replace(comment, branch=next((link.branch for link in links), None))

    def _format_unblock_links(self, reason: str) -> str:
        """Return links to the pages in `reason` that allow a refused secret, if they belong to this repository."""
        urls = re.findall(
            rf"{re.escape(self.repository_url or '')}/security/secret-scanning/unblock-secret/\w+", reason
        )
        return ", ".join(format_link("Allow this secret", url) for url in dict.fromkeys(urls) if self.repository_url)

    def _format_reason(self, reason: str) -> str:
        """Escape `reason`, rewriting the `zoo` commands in it as `/zoo` comments where an equivalent exists."""
        rewritten = re.sub(rf"`zoo ({'|'.join(COMMENT_SUBCOMMANDS)}) {self.state.run}(?=[ `])", r"`/zoo \1", reason)
        return escape_markdown_with_code(punctuate_sentence(rewritten), 2000)

    def _render_gate_comments(self, event: ev.AnyEvent) -> Iterator[CommentView]:
        match event:
            case ev.GateProposed() if review_round := self.history.rounds_by_seq.get(event.seq):
                yield from self._render_round_comments(review_round)
            case ev.GateEdited() if event.problems:
                error_list = format_bullet_list([escape_markdown(error, 1000) for error in event.problems], 20)
                headline = f"❌ **The edit in {format_code_span(event.head[:12])} cannot be approved as it is.**"
                yield self._build_comment(event, headline, error_list, "Commit a correction here, or request changes.")
            case ev.GateClosed():
                reopen_notice = " The work goes back to its gate, in a new pull request." if event.signal else ""
                reason = self._format_reason(event.reason)
                yield self._build_comment(event, f"⚠️ **Nothing was approved here.** {reason}{reopen_notice}")
            case ev.GateRejected() if event.is_deferred:
                rerun_command = format_copyable_command(f"/zoo rerun {event.tasks[0]}")
                headline = (
                    "⏸️ **Your notes are kept, but nothing is redone:** this gate has had all its automatic rounds."
                )
                instructions = f"For one more, comment {rerun_command}. Or edit and merge this, or close it."
                yield self._build_comment(event, headline, instructions)
            case ev.GateEscalated():
                yield self._render_escalation_comment(event)
            case ev.GateDenied() if not event.signal and event.seq in self.history.branch_by_seq:
                reason = escape_markdown(punctuate_sentence(event.reason), 1000)
                yield self._build_comment(event, f"⛔ This was {reason}")
            case ev.GateApproved() if event.method == "timeout" and event.seq in self.history.branch_by_seq:
                yield self._build_comment(event, "⏰ **Approved**, as nobody decided in time.")
            case ev.GateApproved() if event.method == "merge":
                yield from self._render_premature_merge_comment(event)

    def _render_run_comments(self, event: ev.AnyEvent) -> Iterator[CommentView]:
        match event:
            case ev.SignalIgnored() if event.reason or event.kind == "help":
                reason = self._format_reason(event.reason)
                text = (
                    f"{reason} {_NEW_COMMENT_HINT}\n\n{COMMENT_COMMAND_HELP}".lstrip()
                    if event.kind == "help"
                    else f"**Nothing was changed.** {reason}"
                )
                yield CommentView(key=f"event-{event.seq}", text=text, signal=event.signal, branch=event.branch)
            case ev.ManualEditReverted() if not self._is_awaiting_review(event):
                paths = format_list([format_code_span(path) for path in event.paths])
                commit = format_commit_link(self.repository_url, event.commit)
                reason = self._format_reason(event.reason)
                yield self._build_comment(event, f"↩️ **The change to {paths} in {commit} was undone.** {reason}")
            case ev.TaskFinished() if (dropped_paths := _list_dropped_workflows(event)) and self._is_first_drop(event):
                paths = format_list([format_code_span(path) for path in dropped_paths])
                headline = f"**{format_code_span(event.task)} changed {paths}, which was not kept.**"
                yield self._build_starter_comment(event, "⚠️", f"{headline} {_DROPPED_WORKFLOW_ADVICE}")
            case ev.RunEnded() if self._repeats_completion(event):
                pass
            case ev.RunStarted() | ev.RunEnded() | ev.RunCancelled() if self._is_routine_for_posts(event):
                pass
            case ev.RunStarted() | ev.RunEnded() | ev.RunCancelled() if number := self._find_report_target(event):
                yield CommentView(
                    key=f"report-{event.seq}",
                    text=self._format_trigger_issue_update(event),
                    issue=number,
                )

    def _find_report_target(self, event: ev.AnyEvent) -> int | None:
        """Return the number of the issue that started the run, or of the pull request on which a command did."""
        start_event, delivery = self.state.start_event, self.state.delivery
        if start_event.issue:
            return int(start_event.issue["number"])
        # A result that is pushed has a comment of its own.
        is_pushed = self.state.workflow.deliver == "push" and delivery and delivery.state != "empty"
        has_own_comment = is_pushed and isinstance(event, ev.RunEnded) and event.status == "completed"
        is_command = start_event.event and start_event.event.type == "command"
        return start_event.pull.number if start_event.pull and is_command and not has_own_comment else None

    def _is_routine_for_posts(self, event: ev.AnyEvent) -> bool:
        """Return True if the run only posts and has not failed up to `event`, so that its posts are its only report."""
        return is_post_only_workflow(self.state.workflow) and not any(
            isinstance(earlier, ev.RunEnded) and earlier.status == "failed"
            for earlier in self.state.events[: event.seq]
        )

    def _is_first_drop(self, event: ev.TaskFinished) -> bool:
        results = (earlier for earlier in self.state.events[: event.seq - 1] if isinstance(earlier, ev.TaskFinished))
        return not any(result.task == event.task and _list_dropped_workflows(result) for result in results)

    def _repeats_completion(self, event: ev.RunEnded) -> bool:
        """Return True if the run had already completed at its previous end, as it has after a base update."""
        earlier_ends = (
            earlier for earlier in reversed(self.state.events[: event.seq - 1]) if isinstance(earlier, ev.RunEnded)
        )
        return event.status == "completed" and next((earlier.status for earlier in earlier_ends), None) == "completed"

    def _is_awaiting_review(self, event: ev.ManualEditReverted) -> bool:
        """Return True if `event` reverts only paths of human submissions since the last `BranchPublished` event.

        Such files move from the run's branch to their gate, so the revert is not an error to report.
        """
        preceding_events = reversed(self.state.events[: event.seq])
        recent_events = takewhile(lambda recent: not isinstance(recent, ev.BranchPublished), preceding_events)
        submitted_outputs = (
            outputs
            for recent in recent_events
            if isinstance(recent, ev.GateApproved) and recent.is_human_submission
            for outputs in recent.outputs.values()
        )
        return set(event.paths) <= set(list_output_paths(submitted_outputs))

    def _render_round_comments(self, review_round: ReviewRound) -> Iterator[CommentView]:
        """Yield a reply in each note's thread and, for a revision of an open review, a summary of the round."""
        branch = review_round.event.branch
        outcome = self.state.reviews_by_branch[branch].outcome
        if not review_round.is_revision and not review_round.replies:
            return
        changes = round_summary.compute_round_changes(review_round, self.content_reader)
        replies = list(round_summary.verify_replies(review_round, changes, self.content_reader))
        yield from round_summary.build_thread_replies(replies, branch)
        if outcome or not review_round.is_revision or not (review_round.event.previous or replies):
            return
        thread_notice = " Line comments are answered in their threads." * any(reply.note.thread for reply in replies)
        mentions = format_mentions(review_round.requested_by)
        change_summary = round_summary.format_change_summary(review_round, changes, self.repository_url)
        outcome_counts = round_summary.format_outcome_counts(review_round.replies)
        tasks = get_tasks_under_review(self.state, self.state.reviews_by_branch[branch])
        blocks = [
            f"🔁 {mentions}**Round {review_round.number} is ready. Please review again.**",
            f"{change_summary} {outcome_counts}".strip() + thread_notice,
            _EDIT_CONFLICT_NOTICE * bool(list_edit_conflicts(self.state, tasks)),
            *(round_summary.format_reply_with_quote(reply) for reply in replies if not reply.note.thread),
            *round_summary.render_round_diffs(review_round, changes, self.repository_url, self.content_reader),
        ]
        text = join_blocks_within_limit(blocks, round_summary.build_round_diff_url(review_round, self.repository_url))
        yield CommentView(key=f"round-{review_round.event.seq}", text=text, branch=branch)

    def _render_stale_approval_comment(self, event: ev.AnyEvent) -> Iterator[CommentView]:
        review = self.state.reviews_by_branch.get(self.history.branch_by_seq.get(event.seq, ""))
        if not review or review.outcome or review.is_rejected:
            return
        stale_voters = self.history.review_requests.stale_voters_by_seq[event.seq]
        if pending_voters := filter_pending_voters(self.state, review, stale_voters):
            commit = format_commit_link(self.repository_url, review.head)
            mentions = format_mentions(pending_voters)
            headline = f"✋ {mentions}**Your approval no longer counts:** the work has changed since, in {commit}."
            yield CommentView(key=f"void-{event.seq}", text=f"{headline} Please review again.", branch=review.branch)

    def _render_premature_merge_comment(self, event: ev.AnyEvent) -> Iterator[CommentView]:
        review_round = self.history.latest_round_by_branch.get(self.history.branch_by_seq.get(event.seq, ""))
        if review_round and review_round.rejected_by:
            rerun_command = format_copyable_command(f"/zoo rerun {review_round.event.gate} what to change")
            mentions = format_mentions(review_round.rejected_by)
            text = f"⚠️ {mentions}{PREMATURE_MERGE_WARNING} To have it redone, comment {rerun_command}."
            yield self._build_comment(event, text)

    def _render_escalation_comment(self, event: ev.GateEscalated) -> CommentView:
        role = self.state.workflow.roles.get(event.role)
        mentions = format_mentions(role.members if role else ())
        headline = f"⏰ {mentions}**Nobody decided in time, so this is escalated.**"
        text = f"{headline} One approval by the role {format_code_span(event.role)} is now enough."
        return self._build_comment(event, text)

    def _render_stop_comment(
        self, event: ev.TaskFailed | ev.TaskMarkedInDoubt | ev.TaskPaused
    ) -> Iterator[CommentView]:
        if isinstance(event, ev.TaskPaused):
            symbol, blocker = (
                ("❓", build_question_blocker(event.task, event.question))
                if event.question
                else ("⏸️", build_turn_limit_blocker(self.state, event.task, event.reason))
            )
            yield self._build_starter_comment(event, symbol, format_blocker_markdown(self.state, blocker))
        elif isinstance(event, ev.TaskMarkedInDoubt):
            blocker = build_in_doubt_blocker(self.state, event.task, event.reason)
            yield self._build_starter_comment(event, "🟠", format_blocker_markdown(self.state, blocker))
        elif not ((task := self.state.tasks.get(event.task)) and has_failed_items(self.state, task)):
            blocker = build_failure_blocker(event.task, event.reason, event.captured_output)
            transcripts = [stored for stored in task.transcripts if stored.seq < event.seq] if task else []
            links = format_transcript_links(transcripts[-1:], self.repository_url)
            text = format_blocker_markdown(self.state, blocker)
            yield self._build_starter_comment(
                event, "❌", text, self._format_unblock_links(event.reason), links and f"Transcript: {links}."
            )

    def _format_trigger_issue_update(self, event: ev.RunStarted | ev.RunEnded | ev.RunCancelled) -> str:
        """Format the status comment for the issue that triggered the run."""
        state = self.state
        branch_url = build_path_url(self.repository_url, state.result_branch, "./")
        run_url = get_forge_url(state, None) or branch_url
        title = escape_markdown(state.workflow.title, 100)
        run_label = f"“{title}” ({format_link(f'run {format_code_span(state.run)}', run_url)})"
        if isinstance(event, ev.RunStarted):
            return f"🔵 {run_label} has started on this {'issue' if event.issue else 'pull request'}."
        if isinstance(event, ev.RunCancelled):
            return f"⛔ {run_label} was cancelled."
        if event.status == "failed":
            return f"❌ {run_label} failed. Its tracking issue has the cause, and the command that retries."
        if state.delivery and state.delivery.state == "empty":
            return f"✅ {run_label} is complete, and has no change to deliver."
        result_url = get_forge_url(state, state.result_branch) or branch_url
        result_link = format_link("Here is the result", result_url) if result_url else "It is on its branch"
        return f"✅ {run_label} is complete. {result_link}."
