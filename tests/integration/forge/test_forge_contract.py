"""Contract tests for the behaviour that the engine requires of every forge.

`tests/e2e/test_gitea_contract.py` runs them on a real Gitea.
"""

import operator
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.core.values import Note
from gitflow_zoo.engine.reviews.forge_updates import update_forge
from tests.support.gated_specs import GATE_BRANCH, build_gated_spec, filter_events
from tests.support.project import ALICE


class LocalForgeHarness:
    user = ALICE

    def __init__(self, request):
        self.project = request.getfixturevalue("project")

    def merge_gate(self, method):
        self.project.merge_gate_branch(GATE_BRANCH, {"merge": "--no-ff", "squash": "--squash"}[method])
        return self.project.run_git("rev-parse", "zoo/r1/main")

    def get_write_snapshot(self):
        return self.project.dump_refs()


class GitHubForgeHarness:
    user = "alice"

    def __init__(self, request):
        self.github = request.getfixturevalue("fake_github")
        self.project = request.getfixturevalue("github_project")

    def merge_gate(self, method):
        return self.github.alice.merge(self.github.get_pull(GATE_BRANCH), method)

    def get_write_snapshot(self):
        return len(self.github.write_requests), self.github.push_count


@pytest.fixture(params=[LocalForgeHarness, GitHubForgeHarness])
def harness(request):
    """A harness for each forge, with a run that is waiting at its gate."""
    yield from start_gated_run(request.param(request))


def start_gated_run(harness):
    harness.project.run_spec(build_gated_spec())
    with harness.project.open_zoo(harness.user) as zoo:
        harness.load_context = lambda: zoo.run_repository.find_run("r1", for_write=True)
        yield harness


def test_sent_command_is_read_back_unchanged_until_consumed(harness):
    context = harness.load_context()
    forge, state = context.forge, context.state
    assert (forge.get_current_user(), forge.read_signals(state)) == (harness.user, [])
    head = state.gates["draft"].head
    base_signal = Signal(id="", kind="sync", by=harness.user, time=datetime.now(UTC))
    note = Note(text="Why?", by=harness.user, path="draft.md", line=3, start_line=2, commit=head)
    decision = replace(base_signal, branch=GATE_BRANCH, task="draft", head=head)
    commands = [
        base_signal,
        replace(decision, kind="approve"),
        replace(decision, kind="reject", text="draft @bob\n-- \n> ~~~\n/zoo cancel\n", comments=(note,)),
        replace(decision, kind="deny", text="No."),
        replace(base_signal, kind="continue", budget=12.5),
        replace(base_signal, kind="rerun", task="draft", params={"topic": 'a "b"\nc'}, spec="specs/a b.yml", base="v1"),
        replace(base_signal, kind="resolve", task="publish", outcome="retry"),
        replace(base_signal, kind="cancel"),
    ]
    sent_signals = [replace(command, id=forge.send_signal(state, command)) for command in commands]
    snapshot_before = harness.get_write_snapshot()
    for reader in (forge, forge, harness.load_context().forge):
        assert [replace(signal, time=base_signal.time) for signal in reader.read_signals(state)] == sent_signals
    state.consumed_signal_ids.add(sent_signals[0].id)
    assert [signal.id for signal in forge.read_signals(state)] == [signal.id for signal in sent_signals[1:]]
    assert harness.get_write_snapshot() == snapshot_before


@pytest.mark.parametrize("method", ["merge", "squash"])
def test_merge_signal_has_user_and_commits_and_its_approval_verifies(harness, method):
    merge_commit, context = harness.merge_gate(method), harness.load_context()
    state = context.state
    [merge_signal] = context.forge.read_signals(state)
    assert (merge_signal.kind, merge_signal.by, merge_signal.may_push) == ("merge", harness.user, True)
    head = state.gates["draft"].head
    assert (merge_signal.branch, merge_signal.head, merge_signal.merge_commit) == (GATE_BRANCH, head, merge_commit)

    state = harness.project.sync_run()
    forge, [approval] = harness.load_context().forge, filter_events(state, ev.GateApproved)
    assert (forge.read_signals(state), forge.verify_approval(state, approval, operator.eq)) == ([], None)
    assert "eve" in forge.verify_approval(
        state, replace(approval, by="eve", votes={"eve": merge_signal.id}), operator.eq
    )


def test_forged_approval_fails_verification(harness):
    harness.project.send_command("reject", by=harness.user)
    state = harness.project.send_command("approve", by=harness.user)
    forge = harness.load_context().forge
    [approval] = filter_events(state, ev.GateApproved)
    [rejection] = filter_events(state, ev.GateRejected)
    assert forge.verify_approval(state, approval, operator.eq) is None
    for forged_approval in (
        replace(approval, votes={"eve": approval.votes[harness.user]}),
        replace(approval, votes={harness.user: rejection.signal}),
        replace(approval, votes={harness.user: "comment-2-1"}),
        replace(approval, gate="publish"),
    ):
        assert forge.verify_approval(state, forged_approval, operator.eq)


def test_updating_up_to_date_forge_writes_nothing(harness):
    snapshot_before, context = harness.get_write_snapshot(), harness.load_context()
    seq_before = context.state.seq
    update_forge(context)
    update_forge(context)
    assert (harness.get_write_snapshot(), context.state.seq) == (snapshot_before, seq_before)
