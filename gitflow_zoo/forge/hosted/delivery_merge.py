"""Merge a delivery's pull request, if the repository's rules allow that."""

from gitflow_zoo.core.delivery import Delivery
from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.errors import ForgeRequestError

MERGEABILITY_POLL_DELAYS_SECONDS = (0.5, 1, 2, 4)
"""The delays between polls, because the forge computes in the background whether a pull request can be merged."""

_BLOCKERS_BY_MERGEABLE_STATE = {
    "blocked": "the repository's rules require a review or a check first",
    "behind": "the repository's rules require it to be up to date; comment /zoo update",
    "dirty": "it conflicts with its base branch; comment /zoo update",
    "draft": "it is a draft",
    "unknown": "the forge has not determined yet whether it can be merged",
}


def merge_delivery_pull_request(client: HostedClient, number: int, delivery: Delivery) -> str | None:
    """Merge the head of `delivery` by the first allowed method. Return None, or the reason why it is not merged."""
    for delay in (*MERGEABILITY_POLL_DELAYS_SECONDS, None):
        pull = client.get_pull_request(number)
        if pull.state == "closed":
            return None if pull.merged_at else "its pull request is closed"
        if pull.mergeable_state != "unknown" or delay is None:
            break
        client.sleep_seconds(delay)
    # This must be checked first, because an administrator's token may be able to bypass the rules.
    if blocker := _BLOCKERS_BY_MERGEABLE_STATE.get(pull.mergeable_state or ""):
        return blocker
    if pull.base.ref != delivery.base_branch:
        return f"its pull request now targets {pull.base.ref}"
    reasons = []
    for method in client.merge_methods:
        try:
            client.merge_pull_request(number, delivery.head, method)
        except ForgeRequestError as error:
            reasons.append(error.reason)
            if error.status != 405:
                break
        else:
            return None
    return f"the merge was refused: {' '.join(dict.fromkeys(reasons))}"
