"""The check of a run's result against the work that the run accepted."""

from collections.abc import Iterator

from gitflow_zoo.core.delivery import Delivery
from gitflow_zoo.engine.base_updates.base_branch import resolve_base_branch
from gitflow_zoo.engine.branches.output_merge import sanitize_paths
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.delivery.content import build_delivered_content, rebase_content
from gitflow_zoo.engine.delivery.observation import read_delivery
from gitflow_zoo.git.repository import ENGINE_EMAIL


def iter_delivery_violations(context: RunContext) -> Iterator[str]:
    """Yield a message for each accepted change that the unmerged delivery of a completed run lacks.

    People may commit to the result, so a file is reported only if it has none of its accepted change, or if no
    person's commit explains how it differs.
    """
    state, trees, delivery = context.state, context.trees, read_delivery(context)
    if not (delivery and delivery.content and delivery.is_unmerged and state.terminal_status == "completed"):
        return
    if delivery.result_conflicts:
        paths = ", ".join(delivery.result_conflicts[:5])
        yield f"{delivery.branch} lacks accepted work, which conflicts with it in {paths}; run `zoo update {state.run}`"
        return
    # A push adds only the difference from the run's base, whatever history the pull request's branch has now.
    base_branch = None if state.workflow.deliver == "push" else resolve_base_branch(context)
    fork_point = (base_branch and context.objects.find_merge_base(base_branch.tip, delivery.head)) or state.plan.base
    expected = rebase_content(context, build_delivered_content(context, state.main_head, state.plan.base), fork_point)
    head_tree, fork_tree = trees.get_commit_tree(delivery.head), trees.get_commit_tree(fork_point)
    differences = [
        change for change in trees.diff_entries(expected.tree, head_tree) if change[0] not in expected.conflicts
    ]
    explained_paths = _list_manually_changed_paths(context, delivery, fork_point) if differences else set()
    for path, _, entry in differences:
        if entry == trees.get_entry(fork_tree, path):
            yield f"{delivery.branch} lacks the accepted change to {sanitize_paths([path])[0]}"
        elif path not in explained_paths:
            yield f"{sanitize_paths([path])[0]} on {delivery.branch} is not the version that was accepted"


def _list_manually_changed_paths(context: RunContext, delivery: Delivery, fork_point: str) -> set[str]:
    """Return the paths that the commits between `fork_point` and the head change, except the engine's own."""
    trees, objects = context.trees, context.objects
    paths: set[str] = set()
    for oid in objects.repo.run_git("rev-list", delivery.head, f"^{fork_point}").split():
        if (commit := objects.read_commit(oid)).committer_email != ENGINE_EMAIL and oid not in delivery.signed_commits:
            parent_tree = trees.get_commit_tree(commit.parents[0]) if commit.parents else ""
            paths.update(path for path, _, _ in trees.diff_entries(parent_tree, trees.get_commit_tree(oid)))
    return paths
