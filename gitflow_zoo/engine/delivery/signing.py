"""Replacing the result's new commits with copies that the forge signs, for base branches that require signatures."""

from collections.abc import Container

from msgspec.structs import replace

from gitflow_zoo.core.branch_names import get_upload_branch
from gitflow_zoo.core.delivery import Delivery
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.errors import ZooError


def sign_new_commits(context: RunContext, delivery: Delivery, previous_head: str | None) -> Delivery:
    """Return `delivery` with its commits after `previous_head` signed, or unchanged if the forge signs none."""
    assert delivery.content
    if not (delivery.base_branch and context.forge_provider.should_sign_commits(delivery.base_branch)):
        return delivery
    if not (commits := sign_commits(context, delivery.head, (previous_head, delivery.content.base))):
        return delivery
    return replace(delivery, head=commits[-1], signed_commits=(*delivery.signed_commits, *commits))


def sign_commits(context: RunContext, head: str, existing_commits: Container[str | None]) -> list[str]:
    """Return signed copies of the commits up to `head` that follow `existing_commits`, oldest first.

    The list is empty if the forge does not sign them.
    """
    provider, objects = context.forge_provider, context.objects
    commits, parent = [], head
    while parent not in existing_commits:
        commits.append(objects.read_commit(parent))
        parent = commits[-1].parents[0]
    # The forge can commit only trees that it has. Usually this is the tree of the run's main branch.
    context.journal.save_events(durable=True)
    if any(commit.tree != objects.read_commit(context.state.main_head).tree for commit in commits):
        objects.flush_unwritten_objects()
        context.branches.try_advance_branch(get_upload_branch(context.run_id, head), head)
    signed_commits = []
    try:
        for commit in reversed(commits):
            oid = provider.create_signed_commit(commit.tree, [parent, *commit.parents[1:]], commit.message.decode())
            if oid is None:
                return []
            signed_commits.append(parent := oid)
        if not context.branches.fetch_revision(parent):
            raise ZooError(f"Could not fetch the signed commit {parent[:12]} from origin. Sync again.")
    finally:
        _delete_upload_branches(context)
    return signed_commits


def _delete_upload_branches(context: RunContext) -> None:
    """Delete the upload branch, and any that a crash has left."""
    prefix = get_upload_branch(context.run_id, "")
    if branches := {branch: tip for branch, tip in context.branches.tips.items() if branch.startswith(prefix)}:
        context.branches.delete_branches(branches)
