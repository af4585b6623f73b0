"""Verify a recorded approval against the forge, whose records a forged ledger cannot change."""

from msgspec.structs import replace

from gitflow_zoo.core.events import GateApproved
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.forge.base import CommitComparator
from gitflow_zoo.forge.hosted import markers
from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.errors import ForgeRequestError
from gitflow_zoo.forge.hosted.models import (
    Issue,
    IssueComment,
    parse_response,
)
from gitflow_zoo.forge.hosted.review_comments import parse_comment_command
from gitflow_zoo.forge.hosted.signal_reader import convert_review_to_signal
from gitflow_zoo.forge.hosted.source_ids import SourceId, is_merged_into_run, parse_source_id


def verify_hosted_approval(
    client: HostedClient, state: State, approval: GateApproved, has_same_outputs: CommitComparator
) -> str | None:
    """Return the reason why the forge does not confirm `approval`, or None if it does.

    An approval by an agent or by a timeout has no record on the forge, and always passes.
    """
    if approval.method in ("agent", "timeout"):
        return None
    votes_by_signal_id = {
        signal_id: (voter, state.voted_commits_by_signal.get(signal_id, approval.head))
        for voter, signal_id in approval.votes.items()
    }
    if len(votes_by_signal_id) < len(approval.votes):
        return "it counts one signal as the vote of several people"
    if approval.method == "merge":
        merge_source = parse_source_id(approval.signal)
        if not (approval.signal and merge_source and merge_source.kind == "merge"):
            return "it names no merge"
        votes_by_signal_id[approval.signal] = approval.by, approval.head
    if not votes_by_signal_id:
        return "it names no vote"
    for signal_id, (voter, head) in votes_by_signal_id.items():
        if reason := _verify_vote(client, state, approval.gate, signal_id, voter, head, has_same_outputs):
            return f"{voter}'s vote ({signal_id}) {reason}"
    return None


def _verify_vote(
    client: HostedClient,
    state: State,
    gate_id: str,
    signal_id: str,
    voter: str,
    head: str | None,
    has_same_outputs: CommitComparator,
) -> str | None:
    """Return the reason why `signal_id` is not a valid approval of `head` at `gate_id` by `voter`, or None."""
    source = parse_source_id(signal_id)
    try:
        signal = _fetch_signal(client, state, signal_id, source) if source else None
    except ForgeRequestError as error:
        if not error.is_not_found:
            raise
        signal = None
    if signal is None or signal.kind not in ("vote", "approve", "merge"):
        return f"is no standing approval of this run on {client.display_name}"
    if signal.by.casefold() != voter.casefold():
        return f"was given by {signal.by or 'a deleted account'}"
    task, review = state.tasks.get_group_or_task(signal.task or ""), state.reviews_by_branch.get(signal.branch or "")
    if (state.get_gate_id(task) if task else review.gate if review else gate_id) != gate_id:
        return "was given at another gate"
    if signal.head and signal.head != head and not (head and has_same_outputs(signal.head, head)):
        return f"is for the commit {signal.head[:12]}"
    return None if client.can_push(signal.by) else "is by someone who may not push"


def _fetch_signal(client: HostedClient, state: State, signal_id: str, source: SourceId) -> Signal | None:
    """Rebuild a signal from the current content of `source` on the forge.

    Return None unless `source` is on one of this run's gate pull requests or on its tracking issue.
    """
    signal_template = Signal(id=signal_id, kind="help", by="", time=client.server_time)
    link = state.forge_links.get(None)
    if link and link.number == source.issue_number:
        issue = parse_response(Issue, client.get(f"issues/{source.issue_number}"))
        if source.kind == "comment" and markers.parse_state_marker(issue, markers.TrackingIssueMarker, state):
            return _fetch_comment_signal(client, state, source, signal_template)
        return None
    pull = client.get_pull_request(source.issue_number)
    if pull.is_from_fork or pull.head.ref not in state.reviews_by_branch:
        return None
    signal_template = replace(signal_template, branch=pull.head.ref)
    if source.kind == "merge" and pull.merged_by and is_merged_into_run(state, pull):
        return replace(signal_template, kind="merge", by=pull.merged_by.login, head=pull.head.sha)
    if source.kind == "review":
        for pull_review in client.list_reviews(pull.number):
            if pull_review.id == source.id and pull_review.state != "DISMISSED":
                signal_template = replace(signal_template, by=pull_review.author, head=pull_review.commit_id)
                return convert_review_to_signal(state, pull_review, signal_template)
    return _fetch_comment_signal(client, state, source, signal_template) if source.kind == "comment" else None


def _fetch_comment_signal(
    client: HostedClient, state: State, source: SourceId, signal_template: Signal
) -> Signal | None:
    """Return the command in the comment `source`, or None if the comment was edited or is on another issue."""
    comment = parse_response(IssueComment, client.get(f"issues/comments/{source.id}"))
    if comment.issue_number != source.issue_number or comment.updated_at != comment.created_at:
        return None
    return parse_comment_command(state, comment, replace(signal_template, by=comment.author))
