"""`deliver: push`: adding the accepted work to the branch of the run's pull request, exactly once."""

from msgspec.structs import replace

from gitflow_zoo.core.delivery import MAX_LISTED_PATH_COUNT, Delivery, DeliveryPush
from gitflow_zoo.engine.base_updates.base_branch import BaseBranch, resolve_base_branch
from gitflow_zoo.engine.branches.commits import create_commit
from gitflow_zoo.engine.branches.main_branch import format_main_commit_message
from gitflow_zoo.engine.branches.output_merge import sanitize_paths
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.delivery.lifecycle import record_delivery
from gitflow_zoo.engine.delivery.pull_branch import compare_with_pull_branch, mark_as_pushed, merge_unpushed_work
from gitflow_zoo.engine.delivery.signing import sign_commits
from gitflow_zoo.errors import ZooError
from gitflow_zoo.storage.remote_branches import RemoteBranches
from gitflow_zoo.views.work_description import format_delivery_commit_message

MAX_PUSH_ATTEMPT_COUNT = 5


class _ForbiddenPushError(Exception):
    """The branch must not be pushed to. The message is the reason."""


def push_open_delivery(context: RunContext) -> None:
    """If a completed hosted run has an open delivery, push it, or record its conflict or why it must not be pushed."""
    state, delivery = context.state, context.state.delivery
    if not (state.has_hosted_forge and state.terminal_status == "completed" and delivery and delivery.state == "open"):
        return
    for _ in range(MAX_PUSH_ATTEMPT_COUNT):
        if _try_push_delivery(context):
            return
    raise ZooError(
        f"The result was not pushed, because the pull request's branch moved during {MAX_PUSH_ATTEMPT_COUNT} attempts. "
        f"Run `zoo sync {context.run_id}`."
    )


def _try_push_delivery(context: RunContext) -> bool:
    """Return False if the branch has moved since it was fetched."""
    delivery, branches = context.state.delivery, context.branches
    assert delivery and isinstance(branches, RemoteBranches)
    context.base_branch_tips.clear()
    record_delivery(context, delivery := compare_with_pull_branch(context, delivery))
    if delivery.state != "open":
        return True
    try:
        branch, target_name = _resolve_pushable_branch(context)
    except _ForbiddenPushError as error:
        record_delivery(context, replace(delivery, state="closed", merge_blocker=str(error)))
        return True
    push = delivery.push
    if not (
        push and push.content == delivery.content and context.objects.read_commit(push.commit).parents == [branch.tip]
    ):
        push = _commit_unpushed_work(context, delivery, branch, target_name)
    # After a crash, the recorded commit shows whether the push took effect.
    record_delivery(context, delivery := replace(delivery, push=push))
    context.journal.save_events(durable=True)
    if not branches.try_push_to_pull_branch(branch.name, branch.tip, push.commit, delivery.is_approved):
        return False
    context.base_branch_tips[branch.name] = push.commit
    record_delivery(context, mark_as_pushed(delivery, push.commit))
    return True


def _resolve_pushable_branch(context: RunContext) -> tuple[BaseBranch, str]:
    """Return the branch of the run's pull request, and the name of the branch that it is to be merged into."""
    pull, provider = context.state.pull, context.forge_provider
    assert pull
    if (target_name := provider.find_pull_request_target(pull.number, pull.branch)) is None:
        cause = "is from a fork or another branch" if provider.is_pull_request_open(pull.number) else "is closed"
        raise _ForbiddenPushError(f"pull request {pull.number} {cause}")
    if pull.branch == provider.get_default_branch():
        raise _ForbiddenPushError(f"{pull.branch} is the default branch")
    if (branch := resolve_base_branch(context)) is None:
        raise _ForbiddenPushError(f"the branch {pull.branch} was deleted")
    return branch, target_name


def _commit_unpushed_work(
    context: RunContext, delivery: Delivery, branch: BaseBranch, target_name: str
) -> DeliveryPush:
    assert delivery.content
    trees, tree = context.trees, merge_unpushed_work(context, delivery, branch.tip).tree
    description = format_delivery_commit_message(context.state, is_revision=delivery.merge is not None)
    commit = create_commit(trees, tree, [branch.tip], format_main_commit_message(context, description))
    if any(map(context.forge_provider.should_sign_commits, (target_name, branch.name))):
        commit = next(iter(sign_commits(context, commit, [branch.tip])), commit)
    paths = sanitize_paths(path for path, _, _ in trees.diff_entries(trees.get_commit_tree(branch.tip), tree))
    return DeliveryPush(
        commit=commit, content=delivery.content, paths=paths[:MAX_LISTED_PATH_COUNT], path_count=len(paths)
    )
