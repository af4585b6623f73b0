"""The causes of a base update: `update`, `rerun --base`, and a person's merge of the base branch into the run."""

from collections.abc import Container, Sequence

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.delivery import DeliveredContent
from gitflow_zoo.core.rules.scheduler import build_refusal_event
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.engine.base_updates.base_branch import resolve_base_branch
from gitflow_zoo.engine.branches.commits import create_commit, get_merge_base_tree
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.delivery.content import get_ancestor_tree, load_delivery, rebase_content
from gitflow_zoo.errors import Refused
lazy from gitflow_zoo.engine.base_updates.event_builder import BaseUpdateBuilder, ManualMerge
lazy from gitflow_zoo.engine.delivery.result_conflicts import build_result_conflict_update


def handle_update_signal(context: RunContext, signal: Signal, rerun_task_ids: Container[str]) -> None:
    """Record the base update that the `update` or `rerun` command `signal` asks for, or why it is refused."""
    try:
        if signal.plan:
            event = build_base_update(context, signal.plan.base, rerun_task_ids=rerun_task_ids)[0]
            context.journal.record_event(replace(event, by=signal.by))
        else:
            _update_to_base_branch(context, signal)
    except Refused as error:
        context.journal.record_event(build_refusal_event(signal, context.secret_filter.mask_text(str(error))))


def follow_base_merges(context: RunContext, signals: Sequence[Signal]) -> None:
    """Move the run to the base that a person has merged into one of its gates' branches or its main branch.

    `signals` are the unconsumed signals. A merge of a gate as it was proposed brings no base, which saves a fetch.
    """
    state, tracker = context.state, context.branch_tracker
    recorded_heads = {
        tip: review.head
        for review in state.gates.values()
        if (tip := tracker.find_external_commit(review.branch, review.head))
    }
    if (main_tip := tracker.find_external_main_commit(state)) and not _is_plain_gate_merge(context, main_tip, signals):
        recorded_heads[main_tip] = state.main_head
    for tip, recorded_head in recorded_heads.items():
        if base := _find_merged_base(context, tip, recorded_head):
            # The person may have merged into an earlier round than the recorded one.
            merge = ManualMerge(get_merge_base_tree(context, tip, recorded_head), context.trees.get_commit_tree(tip))
            try:
                event = build_base_update(context, _include_current_base(context, base), merge)[0]
            except Refused as error:
                _record_refused_merge(context, tip, error)
            else:
                context.journal.record_event(replace(event, by=context.objects.read_commit(tip).committer_email))


def follow_result_base(context: RunContext, may_reopen_run: bool) -> None:
    """Move the run to the base that a person has brought into its result branch, by a merge or a rebase.

    If the person resolved conflicts, those files would have to pass their gates. Unless `may_reopen_run` is true, the
    run therefore stays on its base: the resolution is a commit on the result like any other.
    """
    delivery = load_delivery(context)
    recorded_head = context.state.branch_heads.get(delivery.branch) if delivery else None
    if not (delivery and delivery.content and delivery.is_unmerged and recorded_head) or delivery.head == recorded_head:
        return
    if not (base := _find_merged_base(context, delivery.head, recorded_head)):
        return
    delivered_tree = rebase_content(context, delivery.content, context.state.plan.base).tree
    merge = ManualMerge(delivered_tree, context.trees.get_commit_tree(delivery.head))
    try:
        event, builder = build_base_update(context, _include_current_base(context, base), merge)
    except Refused:
        # The result keeps the person's merge, and later work is still merged into it.
        return
    if builder.resolutions:
        tree = context.trees.edit_tree(rebase_content(context, delivery.content, event.base).tree, builder.resolutions)
        event.delivered_content = DeliveredContent(tree=tree, base=event.base)
    if may_reopen_run or _is_clean(event):
        context.journal.record_event(replace(event, by=context.objects.read_commit(delivery.head).committer_email))


def build_clean_update(context: RunContext, commit: str) -> ev.BaseUpdated | None:
    """Return the event that moves the run forward to `commit`, or None if it has that commit or anything conflicts."""
    if context.objects.is_ancestor(commit, context.state.plan.base):
        return None
    try:
        event = build_base_update(context, _include_current_base(context, commit))[0]
    except Refused:
        return None
    return event if _is_clean(event) else None


def _is_clean(event: ev.BaseUpdated) -> bool:
    return all(rebased.outcome == "clean" for rebased in event.tasks.values())


def _update_to_base_branch(context: RunContext, signal: Signal) -> None:
    """Move the run to the tip of its base branch, and send the conflicts of its delivery to their tasks."""
    state, is_ancestor, initial_seq = context.state, context.objects.is_ancestor, context.state.seq
    if (base_branch := resolve_base_branch(context)) is None:
        raise Refused(
            f"Run {state.run} has no base branch to follow. Name a commit: `zoo rerun {state.run} TASK --base REF`."
        )
    delivery = state.delivery if state.terminal_status == "completed" else None
    # The base of such a run was on the branch, so a force-push has discarded any commit that is missing there.
    was_pushed = (
        (state.trigger_event or state.pull) is not None
        and (state.has_hosted_forge or context.store.repo.is_bare)
        and base_branch.name == state.start_event.base_branch
    )
    if not (delivery and delivery.state == "open" and is_ancestor(base_branch.tip, delivery.head)):
        follow_result_base(context, may_reopen_run=True)
        event = build_result_conflict_update(context) if delivery and delivery.result_conflicts else None
        if base_branch.tip != state.plan.base and (was_pushed or not is_ancestor(base_branch.tip, state.plan.base)):
            if event:
                context.journal.record_event(replace(event, by=signal.by))
            base = base_branch.tip if was_pushed else _include_current_base(context, base_branch.tip)
            event = build_base_update(context, base)[0]
        if event:
            context.journal.record_event(replace(event, by=signal.by, signal=signal.id, text=signal.text))
            return
    if state.seq == initial_seq and delivery and delivery.conflicts:
        raise Refused(
            f"No task can resolve the conflict in {', '.join(delivery.conflicts[:5])}. "
            f"Merge {base_branch.name} into {delivery.branch} with git, and resolve it there."
        )
    if state.seq == initial_seq:
        context.listener.notice(f"Run {state.run} is up to date with {base_branch.name}.")
    context.journal.record_event(build_refusal_event(signal, ""))


def build_base_update(
    context: RunContext, base: str, manual_merge: ManualMerge | None = None, rerun_task_ids: Container[str] = ()
) -> tuple[ev.BaseUpdated, BaseUpdateBuilder]:
    """Return the event that moves the run to exactly `base`, and its builder. Nothing is recorded."""
    old_tree, new_tree = get_ancestor_tree(context, context.state.plan.base, base), context.trees.get_commit_tree(base)
    builder = BaseUpdateBuilder(context, old_tree, new_tree, manual_merge=manual_merge, rerun_task_ids=rerun_task_ids)
    return builder.build_event(base), builder


def _include_current_base(context: RunContext, commit: str) -> str:
    """Return `commit` or, if the run's base has commits that it lacks, such as unpushed ones, a merge of the two."""
    current_base = context.state.plan.base
    if context.objects.is_ancestor(current_base, commit):
        return commit
    merge = context.tree_merger.merge_commits(current_base, commit)
    if merge.conflicts:
        raise Refused(
            f"The run's base, {current_base[:12]}, has commits that are not on the base branch and conflict with it. "
            f"To leave them out: `zoo rerun {context.run_id} TASK --base {commit[:12]}`."
        )
    return create_commit(context.trees, merge.tree, [current_base, commit], "Merge the base branch into the run's base")


def _find_merged_base(context: RunContext, tip: str, recorded_head: str) -> str | None:
    """Return the newest commit of the base branch in `tip`, unless the run has had that commit before."""
    state, objects = context.state, context.objects
    base_branch = resolve_base_branch(context) if state.terminal_status != "cancelled" else None
    if base_branch is None or base_branch.tip == state.plan.base:
        return None
    base = objects.find_merge_base(tip, base_branch.tip)
    is_known = not base or any(objects.is_ancestor(base, head) for head in (state.main_head, recorded_head))
    return None if is_known else base


def _is_plain_gate_merge(context: RunContext, main_tip: str, signals: Sequence[Signal]) -> bool:
    reviews = context.state.reviews_by_branch
    return context.objects.read_commit(main_tip).parents[:1] == [context.state.main_head] and any(
        signal.merge_commit == main_tip and signal.branch in reviews and signal.head == reviews[signal.branch].head
        for signal in signals
    )


def _record_refused_merge(context: RunContext, tip: str, error: Refused) -> None:
    if (signal_id := f"base-merge-{tip}") not in context.state.consumed_signal_ids:
        by, reason = context.objects.read_commit(tip).committer_email, context.secret_filter.mask_text(str(error))
        context.journal.record_event(ev.SignalIgnored(kind="update", by=by, signal=signal_id, reason=reason))
