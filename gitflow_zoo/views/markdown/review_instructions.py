"""Render the instructions at the top of a gate's pull request: who decides, by when, and what each action does."""

from gitflow_zoo.core.state.run_state import GateReview, State
from gitflow_zoo.views.blockers import find_irreversible_dependents
from gitflow_zoo.views.code_owners import format_group_paths, get_unapproved_files
from gitflow_zoo.views.escaping import escape_markdown, format_code_span
from gitflow_zoo.views.formatting import format_count, format_list, format_timestamp
from gitflow_zoo.views.markdown.elements import format_bullet_list, format_markdown_table, format_stage_name
from gitflow_zoo.views.queries import describe_approvers, get_tasks_under_review

MAX_OWNER_ROW_COUNT = 30


def format_approvers_and_deadline(state: State, review: GateReview) -> str:
    rules = state.get_gate_rules(review.stage, review.is_human_submission)
    label = "Who does it" if review.is_human_submission else "Who decides"
    approvers = describe_approvers(state, review)
    if get_unapproved_files(state, review) and not review.is_escalated:
        approvers = "a code owner of each file" + (f", and {rules.quorum} people in all" if rules.quorum > 1 else "")
    text = f"**{label}:** {escape_markdown(approvers)}"
    if review.is_escalated:
        escalation_role = format_code_span(rules.escalate_to or "")
        return f"{text}. Time ran out, so one approval by the role {escalation_role} is enough."
    if not (deadline := state.get_review_deadline(review)):
        return f"{text}. There is no deadline."
    timeout_effects = {
        "deny": "it is denied",
        "approve": "it is **approved without you**",
        "escalate": f"it goes to the role {format_code_span(rules.escalate_to or '')}",
    }
    return f"{text}, **by {format_timestamp(deadline)}**. After that {timeout_effects[rules.on_timeout]}."


def format_owner_table(state: State, review: GateReview) -> str:
    """Format the files that still need a code owner's approval, or return an empty string if there are none."""
    groups = get_unapproved_files(state, review)
    rows = [
        [
            format_group_paths([format_code_span(path) for path in group.paths], group.path_count, 5),
            escape_markdown(format_list(group.owners, "or", 15), 1000),
        ]
        for group in groups[:MAX_OWNER_ROW_COUNT]
    ]
    if omitted_count := sum(group.path_count for group in groups[MAX_OWNER_ROW_COUNT:]):
        rows.append([f"{omitted_count:,} more", "other owners"])
    return format_markdown_table(["Files", "Need approval from"], rows)


def format_review_actions(state: State, review: GateReview) -> str:
    """Format a bullet list of the actions available on the pull request of `review`, each with its effect."""
    if review.is_human_submission:
        return format_bullet_list(
            [
                "✏️ **Edit** the files below, on this pull request's branch.",
                f"✅ **Merge** to submit them. {_describe_approval_effect(state, review)}",
                "⛔ **Close** to decline. What depends on this work is skipped, and the run fails.",
            ]
        )
    rules = state.get_gate_rules(review.stage)
    approval_instruction = "**Merge** to approve."
    if rules.quorum > 1 and not review.is_escalated:
        approval_instruction = f"**Approve** in a review, and **merge** once {rules.quorum} people agree."
    elif len(get_unapproved_files(state, review)) > 1 and not review.is_escalated:
        approval_instruction = "**Approve** in a review. The last owner to approve can **merge**."
    lock_notice = " The files are then locked." if rules.lock else ""
    approval_effect = _describe_approval_effect(state, review)
    rejection_effect = _describe_rejection_effect(state, review)
    return format_bullet_list(
        [
            f"✅ {approval_instruction}{lock_notice} {approval_effect}",
            f"✏️ **Request changes** in a review, or comment `/zoo reject NOTES`,{rejection_effect}",
            f"⛔ **Close** to deny. {_describe_denial_effect(state, review)}",
        ]
    )


def _format_stage_names(state: State, stage_names: list[str]) -> str:
    return format_list([format_stage_name(state, name) for name in stage_names])


def _describe_approval_effect(state: State, review: GateReview) -> str:
    stages = state.workflow.stages
    if review.is_human_submission and stages[review.stage].gate:
        return "They then go to review."
    next_stages = [name for name in state.tasks.dependent_stages[review.stage] if not stages[name].compensates]
    direct_dependents = set(next_stages)
    next_stages = [name for name in next_stages if direct_dependents.isdisjoint(stages[name].dependencies)]
    if not next_stages:
        if state.workflow.deliver == "push":
            return "No stage follows; the run's result is pushed to the pull request that it works on."
        has_delivery = state.workflow.deliver != "none" and state.start_event.base_branch
        return "No stage follows" + ("; the run's result comes in a pull request of its own." if has_delivery else ".")
    pause_clause = ", when someone comments `/zoo continue`" if state.workflow.pace == "step" else ""
    text = f"Next comes {_format_stage_names(state, next_stages)}{pause_clause}."
    irreversible_stages = find_irreversible_dependents(state, review.stage)
    if irreversible_stages == next_stages:
        text += " ⚠️ **That cannot be undone.**"
    elif irreversible_stages:
        text += f" ⚠️ **This leads to {_format_stage_names(state, irreversible_stages)}, which cannot be undone.**"
    return text


def _describe_rejection_effect(state: State, review: GateReview) -> str:
    """Return the rest of the “Request changes” sentence, including its leading space."""
    stage, rules = state.workflow.stages[review.stage], state.get_gate_rules(review.stage)
    if any(task.rejection_count + 1 >= rules.max_rounds for task in get_tasks_under_review(state, review)):
        round_limit = format_count(rules.max_rounds, "round")
        return f" to leave notes. The limit of {round_limit} is reached, so nothing re-runs."
    producers = [producer for artifact in stage.inputs for producer in stage.sources.get(artifact, ())]
    targets = [rules.on_reject] if rules.on_reject else producers if stage.kind == "gate" else [review.stage]
    target_names = _format_stage_names(state, list(dict.fromkeys(targets))) or "the work"
    item_notice = " A comment on one item's file redoes that item alone." if len(review.submissions) > 1 else ""
    return f" to have {target_names} redone with your comments. The new version comes back here.{item_notice}"


def _describe_denial_effect(state: State, review: GateReview) -> str:
    on_deny = state.get_gate_rules(review.stage).on_deny
    if on_deny == "fail":
        return "Nothing is built on this work, and the run fails."
    if on_deny == "skip":
        return "The run goes on without this work."
    warning = ", **which cannot be undone**" if state.workflow.stages[on_deny].once else ""
    return f"Then {format_stage_name(state, on_deny)} runs{warning}, and the run fails."
