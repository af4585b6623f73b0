"""Creates commits through the Git Data API, which signs them for a bot or an App."""

from collections.abc import Sequence
from urllib.parse import quote

from msgspec import Struct

from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.errors import ForgeRequestError
from gitflow_zoo.forge.hosted.models import parse_response


class _Branch(Struct):
    protected: bool


class _Verification(Struct):
    verified: bool


class _CreatedCommit(Struct):
    sha: str
    verification: _Verification


def is_branch_protected(client: HostedClient, branch: str) -> bool:
    """Return True if any rule covers `branch`. Only an administrator can read what a classic one requires."""
    try:
        return parse_response(_Branch, client.get(f"branches/{quote(branch)}")).protected
    except ForgeRequestError as error:
        if not error.is_not_found:
            raise
        return False


def create_signed_commit(client: HostedClient, tree: str, parents: Sequence[str], message: str) -> str | None:
    # GitHub signs only a commit that names no author and no committer. A repeat leaves one unreferenced commit.
    response = client.post("git/commits", {"tree": tree, "parents": parents, "message": message}, is_idempotent=True)
    commit = parse_response(_CreatedCommit, response)
    return commit.sha if commit.verification.verified else None
