"""Tests for runs that a shared bare repository executes from its hooks on behalf of its clones."""

import pytest

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.errors import Refused, ZooError
from gitflow_zoo.scaffold.hook_installer import install_hooks, uninstall_hooks
from tests.support.project import ALICE, BOB, CAROL, wait_until

SPEC = """
artifacts: {draft: draft.md, final: final.md}
roles: {editor: {kind: human, members: [alice@example.com, bob@example.com]}}
gates: {review: {approver: editor}}
stages:
  write:
    run: echo write >> "$HOME/trace"; { echo "round $ZOO_ROUND"; cat "$ZOO_REVIEW_NOTES"; } > "$ZOO_OUTPUT_DRAFT"
    outputs: [draft]
    gate: review
  ship: {run: echo ship >> "$HOME/trace"; cp draft.md "$ZOO_OUTPUT_FINAL", inputs: [draft], outputs: [final]}
"""
AGENT_SPEC = "artifacts: {a: a.md}\nroles: {w: {kind: agent}}\nstages: {write: {role: w, prompt: Go., outputs: [a]}}"


@pytest.fixture
def shared_repository(project):
    """A bare repository with the hooks installed, which is the `origin` of `project`."""
    shared_repository = project.create_clone("shared.git", "--bare", "--template=")
    shared_repository.run_git("remote", "remove", "origin")
    project.run_git("remote", "add", "origin", str(shared_repository.root))
    with shared_repository.open_zoo() as zoo:
        install_hooks(zoo)
    return shared_repository


def start_shared_run(clone, spec=SPEC):
    clone.write_spec(spec)
    with clone.open_zoo() as zoo:
        return zoo.sync(zoo.start("flow", run="r1", shared=True).run)


def get_approvers(project):
    return [event.by for event in project.read_state().events if isinstance(event, ev.GateApproved)]


def test_shared_repository_executes_start_reject_edit_approve_and_rerun_from_clones(project, shared_repository):
    bob_clone = project.create_clone("bob", source=shared_repository.root)
    assert start_shared_run(project).status == "waiting_gate"
    with pytest.raises(Refused, match="may not decide"):
        bob_clone.send_command("approve", by=CAROL)

    assert bob_clone.send_command("reject", text="Shorter.", by=BOB).tasks["write"].round == 2
    assert "Shorter." in shared_repository.read_file("draft.md", "zoo/r1/gate/write")
    with project.open_zoo() as zoo:
        zoo.edit("r1", "draft", lambda files: files[0].write_text("mine\n"))
    assert bob_clone.send_command("approve", by=BOB).status == "completed"
    assert (shared_repository.read_file("final.md"), get_approvers(project)) == ("mine\n", [BOB])

    base = project.commit_files({"unpushed.md": "new\n"})
    assert project.send_command("rerun", "ship", base="main").plan.base == base
    assert project.trace == ["write", "write", "ship", "ship"]
    assert (shared_repository.verify_run(), bob_clone.verify_run()) == ([], [])
    assert "refs/heads/zoo" not in project.dump_refs() + bob_clone.dump_refs()


def test_clone_skips_idle_shared_run_and_wakes_one_with_queued_signal(project, shared_repository):
    start_shared_run(project)
    with project.create_clone("bob", source=shared_repository.root).open_zoo(BOB) as zoo:
        assert [run.id for run in zoo.list_runs(mine=True)] == ["r1"]
        assert [outcome.state for outcome in zoo.sync_all()] == [None]
        with shared_repository.open_zoo() as shared_zoo:
            context = shared_zoo.run_repository.find_run("r1", for_write=True)
            context.forge.send_signal(context.state, Signal(id="", kind="approve", by=BOB, time=zoo.clock.now()))
        assert [outcome.state.status for outcome in zoo.sync_all()] == ["completed"]
        assert [wait.kind for wait in zoo.list_runs(waiting=True)[0].waiting_for] == ["delivery"]


def test_manually_pushed_run_is_executed_by_shared_repository(project, shared_repository):
    local_seq = project.run_spec(SPEC).seq
    project.run_git("push", "-q", "origin", "refs/heads/zoo/r1/*")
    assert project.send_command("deny", text="No.").status == shared_repository.read_state().status == "failed"
    assert f"Zoo-Seq: {local_seq}\n" in project.run_git("log", "-1", "zoo/r1/ledger")


@pytest.mark.parametrize(("merge_option", "expected_approver"), [("--no-ff", BOB), ("--ff-only", ALICE)])
def test_pushed_merge_is_attributed_to_committer_or_else_to_receiving_account(
    project, shared_repository, merge_option, expected_approver
):
    shared_repository.run_git("config", "user.email", ALICE)
    start_shared_run(project)
    bob_clone = project.create_clone("bob", source=shared_repository.root)
    bob_clone.merge_gate_branch("origin/zoo/r1/gate/write", merge_option, by=BOB)
    bob_clone.run_git("push", "-q", "origin", "zoo/r1/main", by=BOB)
    wait_until(lambda: shared_repository.read_file("final.md"))
    assert get_approvers(shared_repository) == [expected_approver]


def test_shared_repository_reports_missing_secret_and_reads_settings_from_head(project, shared_repository):
    with pytest.raises(ZooError, match=r"(?s)In the shared repository: .*ANTHROPIC_API_KEY"):
        start_shared_run(project, AGENT_SPEC)
    assert "put it in `zoo/env`" in project.get_status_report()["stalled"]["write"]
    project.commit_files({"zoo.yml": "agents: {own: {command: 'echo ${#KEY} > a.md', secrets: KEY, sandbox: process}}"})
    project.run_git("push", "-q", "origin", "main")
    (shared_repository.root / "zoo/env").write_text("KEY=twelve-chars\n")
    assert project.sync_run().status == "completed"
    assert shared_repository.read_file("a.md") == "12\n"
    refs_before = shared_repository.dump_refs()
    project.sync_run()
    assert shared_repository.dump_refs() == refs_before


def test_clone_ahead_of_shared_repository_is_rejected(project, shared_repository):
    with shared_repository.open_zoo() as zoo:
        uninstall_hooks(zoo)
        project.run_spec(SPEC)
        project.run_git("push", "-q", "origin", "refs/heads/zoo/r1/*")
        assert project.send_command("reject", text="Again.").seq > shared_repository.read_state().seq
        install_hooks(zoo)
    with pytest.raises(Refused, match="this clone has ledger commits that origin lacks"):
        project.send_command("approve")


def test_list_fetches_unless_all_runs_are_local_and_warns_if_fetch_fails(project, shared_repository):
    def list_runs(clone, *options):
        """Return the id and status of the first listed run, and whether the stale-data warning was printed."""
        result = clone.run_cli("list", *options)
        return result.stdout.partition("\n")[2].split()[:3:2], "last fetched" in result.stderr

    project.run_spec(SPEC, run="own")
    shared_repository.run_git("fetch", "-q", str(project.root), "refs/heads/zoo/own/*:refs/heads/zoo/own/*")
    bob_clone = project.create_clone("bob", "--single-branch", source=shared_repository.root)
    assert list_runs(bob_clone, "--no-fetch") == ([], False)
    assert list_runs(bob_clone) == (["own", "waiting_gate"], False)
    shared_repository.root.rename(project.home / "offline")
    assert list_runs(bob_clone) == (["own", "waiting_gate"], True)
    assert list_runs(project) == (["own", "waiting_gate"], False)


def test_shared_start_requires_hook_on_origin(project):
    clone = project.create_clone()
    with pytest.raises(Refused, match="zoo hooks install"):
        start_shared_run(clone)
    assert "zoo/" not in project.dump_refs()


def test_update_in_shared_repository_follows_pushed_base(project, shared_repository):
    stage = {"run": "echo text >new.txt", "outputs": ["code"]}
    assert start_shared_run(project, {"artifacts": {"code": "./"}, "stages": {"write": stage}}).status == "completed"
    project.commit_files({"other.txt": "other\n"})
    project.run_git("push", "-q", "origin", "main")
    assert project.send_command("update").tasks["write"].round == 1
    assert [shared_repository.read_file(path, "zoo/r1/result") for path in ("new.txt", "other.txt")] == [
        "text\n",
        "other\n",
    ]
