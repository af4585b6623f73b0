"""Test that the invariants hold for a sample of schedules, and that the simulation detects injected bugs."""

import pytest
from msgspec.structs import replace

from gitflow_zoo.core.rules import gate_lifecycle, review_authorization, review_decisions
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import TaskGraph
from gitflow_zoo.engine import reconciler
from gitflow_zoo.engine.base_updates import event_builder
from gitflow_zoo.engine.branches.commits import create_commit
from gitflow_zoo.engine.branches.main_branch import publish_accepted_outputs
from gitflow_zoo.engine.branches.output_merge import OutputMerge
from gitflow_zoo.engine.branches.tracker import BranchTracker
from gitflow_zoo.engine.delivery import result_branch
from gitflow_zoo.engine.reuse.cache_keys import CacheKeyBuilder
from gitflow_zoo.engine.secret_filter import SecretFilter
from gitflow_zoo.storage import ledger
from tests.simulation.invariants import InvariantViolation
from tests.simulation.simulator import FIRST_REUSE_SEED, is_delivery_seed, run_simulation


def publish_unconditionally(context):
    publish_accepted_outputs(context, context.state.main_head)


def is_branch_head_different(tracker, state, branch, head):
    return tracker.branches.tips.get(branch) != head


def overwrite_result(context, delivery, accepted):
    if accepted == delivery.content:
        return delivery
    head = create_commit(context.trees, accepted.tree, [delivery.head], "Overwrite the result")
    return replace(delivery, head=head, content=accepted)


REUSE_SEEDS = range(FIRST_REUSE_SEED, FIRST_REUSE_SEED + 280)
REGRESSION_SEEDS = {
    94: "a full disk after an edit was merged into an output",
    1027: "a rejection of items whose stage was skipped after a failure",
    2052: "new work that conflicts with a person's resolution on the result",
    3546: "a merge on top of a refused squash that is not undone yet",
    5147: "an engine that resumes after its lease has expired",
    6332: "a resolution on the previous round of a gate",
    8069: "a conflict after the first delivery was merged",
    8206: "a crash after a failed push",
    8456: "an edit just before an approval by timeout",
    9171: "an approval on a deleted branch",
    9636: "an unauthorized merge of the previous round",
    1000282: "a cached task whose input changes and returns before it starts",
}

MUTATIONS = {
    "role_membership_unchecked": (1, [(review_authorization, "_is_role_member", lambda *_: True)]),
    "quorum_unchecked": (
        1,
        [(module, "count_missing_votes", lambda *_: 0) for module in (review_decisions, gate_lifecycle)],
    ),
    "all_tasks_treated_as_idempotent": (2, [(TaskGraph, "is_unsafe_to_interrupt", lambda *_: False)]),
    "every_sync_publishes": (3, [(reconciler, "publish_accepted_outputs", publish_unconditionally)]),
    "external_commits_overwritten": (
        4,
        [
            (BranchTracker, "find_external_commit", lambda *_: None),
            (BranchTracker, "_is_branch_lagging", is_branch_head_different),
        ],
    ),
    "notes_unmasked": (5, [(SecretFilter, "mask_text", lambda _, text: text)]),
    "commit_messages_unescaped": (6, [(ledger, "_escape_json", bytes)]),
    "result_overwritten_without_merge": (7, [(result_branch, "_merge_into_result", overwrite_result)]),
    "outputs_not_merged_with_base": (
        7,
        [(event_builder, "rebase_outputs", lambda _, outputs, *__: OutputMerge(outputs))],
    ),
}
REUSE_MUTATIONS = {
    "approval_carries_under_other_rules": (1, [(State, "compute_rules_digest", lambda *_: "")]),
    "every_run_has_new_keys": (9, [(CacheKeyBuilder, "_describe_work", lambda builder, *_: builder._context.run_id)]),
}
"""For each mutation: the number of the invariant that it violates, and the arguments of `monkeypatch.setattr`."""


@pytest.mark.parametrize("seed", [*range(40), *REUSE_SEEDS[:8], *REGRESSION_SEEDS])
def test_invariants_hold_for_random_schedule(seed):
    assert run_simulation(seed)["syncs"]


@pytest.mark.parametrize("mutation", MUTATIONS | REUSE_MUTATIONS)
def test_simulation_detects_mutation(monkeypatch, mutation):
    invariant_number, replacements = (MUTATIONS | REUSE_MUTATIONS)[mutation]
    for replacement in replacements:
        monkeypatch.setattr(*replacement)
    seeds = (seed for seed in range(0, 280, 2) if is_delivery_seed(seed) == (invariant_number == 7))
    seeds = REUSE_SEEDS[::2] if mutation in REUSE_MUTATIONS else seeds
    assert any(message.startswith(f"invariant {invariant_number}") for message in find_violations(seeds))


def find_violations(seeds):
    for seed in seeds:
        try:
            run_simulation(seed)
        except InvariantViolation as violation:
            yield str(violation)
