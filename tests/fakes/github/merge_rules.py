"""The fake GitHub's mergeability of a pull request, and the rules that its merge endpoint enforces."""

from msgspec import Struct

from tests.fakes.github.models import FakeGitHubError, make_validation_error
from tests.fakes.github.signatures import list_unsigned_commits

MERGE_METHOD_LABELS = {"merge": "Merge commits", "squash": "Squash merges", "rebase": "Rebase merges"}


class BranchProtection(Struct, kw_only=True):
    """A classic branch protection rule that is not enforced for administrators."""

    required_approval_count: int = 0
    required_contexts: tuple[str, ...] = ()
    requires_up_to_date: bool = False
    """As on GitHub, it has no effect without `required_contexts`."""
    requires_signatures: bool = False


def read_mergeability(github, pull):
    """Return `mergeable` and `mergeable_state` for one read of `pull`. They do not depend on who reads them."""
    if pull.state != "open":
        return None, "unknown"
    if github.unknown_mergeability_read_count:
        github.unknown_mergeability_read_count -= 1
        return None, "unknown"
    if _has_conflicts(github, pull):
        return False, "dirty"
    if violation := _find_protection_violation(github, pull):
        return True, violation[0]
    return True, "clean" if set(_get_states_by_context(github, pull).values()) <= {"success"} else "unstable"


def check_merge_request(github, user, pull, method, expected_head):
    """Raise the error with which `PUT /pulls/N/merge` refuses the request of `user`, if there is one."""
    if method not in MERGE_METHOD_LABELS:
        raise make_validation_error(f"merge_method must be one of {list(MERGE_METHOD_LABELS)}, not {method!r}")
    if pull.state != "open" or _has_conflicts(github, pull):
        raise FakeGitHubError(405, "Pull Request is not mergeable")
    if expected_head not in (None, pull.head):
        raise FakeGitHubError(409, "Head branch was modified. Review and try the merge again.")
    if method not in github.allowed_merge_methods:
        raise FakeGitHubError(405, f"{MERGE_METHOD_LABELS[method]} are not allowed on this repository.")
    if user.permission != "admin" and (violation := _find_protection_violation(github, pull)):
        raise FakeGitHubError(405, violation[1])


def _has_conflicts(github, pull):
    return github.repository.has_conflicts(github.branch_heads[pull.base], pull.head)


def _get_states_by_context(github, pull):
    statuses = (status for status in github.statuses if status["sha"] == pull.head)
    return {status.get("context", "default"): status["state"] for status in statuses}


def _find_protection_violation(github, pull):
    """Return the `mergeable_state` and the error message of the first rule that `pull` violates, or None."""
    if not (protection := github.branch_protections.get(pull.base)):
        return None
    is_strict = protection.requires_up_to_date and protection.required_contexts
    if is_strict and not github.repository.has_ancestor(pull.head, github.branch_heads[pull.base]):
        return "behind", f'Required status check "{protection.required_contexts[0]}" is expected.'
    if protection.requires_signatures and list_unsigned_commits(github, github.branch_heads[pull.base], pull.head):
        return "blocked", "Commits must have verified signatures."
    if required_count := protection.required_approval_count:
        states_by_login = {
            review.user: review.state
            for review in pull.reviews
            if review.state != "COMMENTED" and github.users[review.user].can_push
        }
        review_states = list(states_by_login.values())
        if "CHANGES_REQUESTED" in review_states or review_states.count("APPROVED") < required_count:
            subject = "review is" if required_count == 1 else "reviews are"
            return "blocked", f"At least {required_count} approving {subject} required by reviewers with write access."
    states_by_context = _get_states_by_context(github, pull)
    for context in protection.required_contexts:
        if (state := states_by_context.get(context, "expected")) != "success":
            description = {"failure": "failing", "error": "errored"}.get(state, state)
            return "blocked", f'Required status check "{context}" is {description}.'
    return None
