"""Mention whoever started the run on the pull requests that were opened in their name.

A forge accepts no review request for the author of a pull request.
"""

from collections.abc import Iterator

from gitflow_zoo.core.forge_view import CommentView
from gitflow_zoo.core.rules.review_authorization import get_authorized_reviewers
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.views.markdown.gate_pull_request import filter_valid_logins
from gitflow_zoo.views.markdown.review_history import ReviewHistory
from gitflow_zoo.views.markdown.reviewer_selection import list_reviewer_candidates


def render_starter_mentions(state: State, history: ReviewHistory, since_seq: int) -> Iterator[CommentView]:
    """Yield one comment for each such pull request that has been opened after `since_seq`, and names no approvers."""
    starter = state.start_event.by
    for review in state.gates.values():
        link, review_round = state.forge_links.get(review.branch), history.latest_round_by_branch[review.branch]
        if (
            link
            and link.author.casefold() == starter.casefold()
            and review_round.event.seq > since_seq
            and not (review_round.event.previous or review_round.requested_by)
            and not get_authorized_reviewers(state, review)
            and starter in filter_valid_logins(list_reviewer_candidates(state, review, history))
        ):
            need = "your work" if review.is_human_submission else "a decision"
            text = f"👀 @{starter} **You started this run, and it needs {need} here.**"
            yield CommentView(key=f"ask-{review_round.event.seq}", text=text, branch=review.branch)
