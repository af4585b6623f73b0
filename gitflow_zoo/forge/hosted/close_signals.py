"""The signals that a pull request's state gives: reopened gates, and the merge, close or reopening of a delivery."""

from collections.abc import Iterator

from gitflow_zoo.core.signals import Signal, SignalKind
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.forge.hosted import markers
from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.models import IssueEvent, PullRequest, parse_response
from gitflow_zoo.forge.hosted.snapshot import ForgeSnapshot
from gitflow_zoo.forge.hosted.source_ids import format_close_signal_id, format_source_id


def iter_reopen_signals(state: State, snapshot: ForgeSnapshot) -> Iterator[Signal]:
    """Yield a signal for each pull request that a user reopened after its gate was denied or closed."""
    for branch, pull in snapshot.pulls.items():
        review = state.reviews_by_branch.get(branch)
        signal_id = format_source_id("reopen", pull.number, pull.updated_at.timestamp())
        if (
            review
            and review.outcome in ("denied", "closed")
            and pull.state == "open"
            and signal_id not in state.consumed_signal_ids
        ):
            marker = markers.parse_state_marker(pull, markers.PullRequestMarker, state)
            if marker and not marker.open:
                yield Signal(id=signal_id, kind="reopen", by="", time=pull.updated_at, branch=branch)


def iter_delivery_outcomes(client: HostedClient, state: State, snapshot: ForgeSnapshot) -> Iterator[Signal]:
    """Yield a signal if someone other than the engine has closed the delivery's pull request, or has reopened it."""
    if state.delivery is None or (pull := snapshot.pulls.get(state.delivery.branch)) is None:
        return
    marker = markers.parse_state_marker(pull, markers.PullRequestMarker, state)
    kind: SignalKind
    if pull.state == "open" and state.delivery.state == "closed":
        kind, signal_id = "reopen", format_source_id("reopen", pull.number, pull.updated_at.timestamp())
    elif pull.merged_at or (pull.state == "closed" and (marker is None or marker.open)):
        kind, signal_id = "merge" if pull.merged_at else "close", format_close_signal_id(state, pull)
    else:
        return
    if signal_id not in state.consumed_signal_ids:
        yield Signal(
            id=signal_id,
            kind=kind,
            by=pull.merged_by.login if pull.merged_by else "",
            time=pull.merged_at or pull.closed_at or pull.updated_at,
            branch=state.delivery.branch,
            head=pull.head.sha,
            merge_commit=find_merge_commit(client, pull) if pull.merged_at else None,
            base=pull.base.ref,
        )


def find_merge_commit(client: HostedClient, pull: PullRequest) -> str | None:
    """Return the commit that merged `pull`. From API version 2026-03-10, only its events name that."""
    if pull.merge_commit_sha:
        return pull.merge_commit_sha
    events = parse_response(list[IssueEvent], client.list_items(f"issues/{pull.number}/events"))
    return next((event.commit_id for event in events if event.event == "merged"), None)
