"""Test the oracle of invariant 7 on correct and incorrect deliveries, without an engine."""

import pytest

from tests.simulation.delivery.line_history import BASE_SLOTS, USER_SLOTS, WORKER_SLOTS
from tests.simulation.delivery.oracle import DeliveryChecker
from tests.simulation.invariants import InvariantViolation
from tests.simulation.loose_repository import LooseObjectRepository
from tests.simulation.patches import SimulatedClock

SPEC = {"stages": {"code": {"role": "writer"}}, "gates": {"code": {"approver": "editors", "quorum": 1}}}


@pytest.fixture
def checker():
    return DeliveryChecker(SPEC, SimulatedClock())


@pytest.fixture
def base_files(checker):
    return checker.history.initial_files


def rewrite_slot(checker, files, slot, kind):
    return files | checker.history.rewrite_slots(files, [slot], kind)[0]


def submit_output(checker, files, slot=WORKER_SLOTS[0], voter="alice"):
    changed_files, new_tokens = checker.history.rewrite_slots(files, [slot], "worker")
    files = files | changed_files
    checker.record_worker_output(new_tokens, checker.history.find_tokens(*files.values()))
    checker.record_gate_files(files)
    checker.record_vote(voter, files)
    return files


@pytest.mark.parametrize("slot", [WORKER_SLOTS[1], BASE_SLOTS[0], ("added.txt", 0)])
def test_git_merge_of_approved_output_passes_and_output_alone_fails(tmp_path, checker, base_files, slot):
    repository = LooseObjectRepository(tmp_path / "origin", checker.clock)
    sides = [rewrite_slot(checker, base_files, slot, "base"), submit_output(checker, base_files)]
    root = repository.create_commit(None, base_files, "Begin", "alice")
    tree, conflicted_paths = repository.merge_trees(*(repository.create_commit(root, s, "Edit", "bob") for s in sides))
    merged_files = repository.read_tree_files(tree)
    assert not conflicted_paths
    assert all(checker.is_approved(path, content) for path, content in merged_files.items())
    checker.check_delivery_merge(sides[0], merged_files, is_by_engine=True)
    checker.check_everything_delivered(merged_files)
    with pytest.raises(InvariantViolation, match=r"invariant 7: the delivery (reverted|deleted) base_token"):
        checker.check_delivery_merge(*sides)


def test_base_change_may_be_replaced_only_after_it_was_seen(checker, base_files):
    moved_files = rewrite_slot(checker, base_files, WORKER_SLOTS[0], "base")
    checker.check_delivery_merge(moved_files, submit_output(checker, moved_files))
    with pytest.raises(InvariantViolation, match="reverted base_token"):
        checker.check_delivery_merge(moved_files, submit_output(checker, base_files))


def test_unapproved_line_is_detected(checker, base_files):
    with pytest.raises(InvariantViolation, match="delivered unapproved"):
        checker.check_delivery_merge(base_files, submit_output(checker, base_files, voter="carol"))


@pytest.mark.parametrize("path", ["plan.txt", "code-a.txt"])
def test_undelivered_artifact_or_conflict_marker_is_detected(checker, base_files, path):
    with pytest.raises(InvariantViolation, match=f"to {path}"):
        checker.check_delivery_merge(base_files, base_files | {path: "=======\n" + base_files.get(path, "")})


def test_omitted_second_round_is_detected(checker, base_files):
    first_files = submit_output(checker, base_files)
    submit_output(checker, first_files, WORKER_SLOTS[1])
    with pytest.raises(InvariantViolation, match=r"the accepted worker_token.* was left out"):
        checker.check_everything_delivered(first_files)


@pytest.mark.parametrize("kind", ["edit", "result_edit"])
def test_omitted_user_commit_is_detected(checker, base_files, kind):
    output_files = submit_output(checker, base_files)
    edited_files = rewrite_slot(checker, output_files, USER_SLOTS[0], kind)
    checker.open_gate_edits += checker.history.list_tokens("edit")
    checker.check_everything_delivered(edited_files)
    with pytest.raises(InvariantViolation, match=rf"{kind}_token.* was left out"):
        checker.check_everything_delivered(output_files)
