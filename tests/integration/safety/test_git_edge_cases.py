"""Tests for git behavior that could otherwise bypass a gate or lose a user's changes."""

import pytest

from gitflow_zoo.core import events as ev
from gitflow_zoo.errors import Refused
from tests.integration.safety.scenarios import (
    DRAFT_SCRIPT,
    FIRST_ROUND_CONTENT,
    GATE_BRANCH,
    MAIN_BRANCH,
    build_command_stage,
    filter_events,
    is_blocked_at_gate,
)
from tests.support.project import BOB, get_task_statuses

PUSH_REQUEST_PATTERN = "git-receive-pack"


def test_clean_merge_with_unreviewed_lines_does_not_approve_gate(forge_scenario):
    base_content = FIRST_ROUND_CONTENT.replace("round 1", "old")
    forge_scenario.project.commit_files({"draft.txt": base_content})
    forge_scenario.start_run()
    forge_scenario.commit_files("carol", MAIN_BRANCH, {"draft.txt": base_content.replace("last", "unreviewed")})
    forge_scenario.merge_branch("alice")
    state = forge_scenario.sync_run()
    assert is_blocked_at_gate(state)
    assert "merged outputs differ from the reviewed outputs" in state.gates["draft"].reopen_reason
    assert "unreviewed" not in forge_scenario.read_file("draft.txt")


def test_merge_does_not_approve_other_gate_whose_commits_it_contains(local_scenario):
    other_stage = build_command_stage('echo other >"$ZOO_OUTPUT_OTHER"', outputs=["other"], gate="review")
    spec = local_scenario.build_spec(stages={"other": other_stage})
    spec["artifacts"]["other"] = "other.txt"
    local_scenario.run_spec(spec)
    local_scenario.run_git("switch", "-q", GATE_BRANCH)
    local_scenario.run_git("merge", "-q", "--no-edit", "zoo/r1/gate/other")
    local_scenario.merge_branch("alice")
    assert get_task_statuses(local_scenario.sync_run()) == {"draft": "done", "use": "done", "other": "waiting"}
    assert local_scenario.read_file("other.txt") is None


def test_round_after_squash_uses_new_branch_that_merges_cleanly(local_scenario):
    local_scenario.start_run()
    local_scenario.merge_branch("alice", method="squash")
    local_scenario.sync_run()
    branch = local_scenario.send_command("alice", "rerun", task="draft").gates["draft"].branch
    assert branch != GATE_BRANCH
    local_scenario.merge_branch("alice", branch, "squash")
    local_scenario.sync_run()
    assert "round 2" in local_scenario.read_file("final.txt")


def test_branches_are_restored_from_ledger_despite_stale_lock_files(local_scenario):
    local_scenario.start_run()
    local_scenario.run_git("update-ref", "-d", f"refs/heads/{GATE_BRANCH}")
    git_directory = local_scenario.project.root / ".git"
    for lock_path in (f"refs/heads/{GATE_BRANCH}.lock", "packed-refs.lock"):
        (git_directory / lock_path).parent.mkdir(exist_ok=True)
        (git_directory / lock_path).touch()
    assert is_blocked_at_gate(local_scenario.sync_run())
    assert local_scenario.read_file("draft.txt", GATE_BRANCH) == FIRST_ROUND_CONTENT


def test_stale_fetch_lock_does_not_block_run(github_scenario):
    github_scenario.start_run()
    github_scenario.merge_branch("alice")
    lock_path = github_scenario.project.root / f".git/refs/remotes/origin/{MAIN_BRANCH}.lock"
    lock_path.touch()
    assert github_scenario.sync_run().status == "completed"


def test_commit_made_just_before_push_is_not_overwritten(github_scenario):
    github_scenario.start_run()
    github_scenario.project.run_git("remote", "set-url", "origin", github_scenario.github.git_url)
    github_scenario.github.bob.request_changes(github_scenario.github.get_pull(GATE_BRANCH), "Again.")
    edit_commits = []

    def schedule_edit_before_next_push():
        github_scenario.github.add_before_hook(
            "info/refs",
            lambda: edit_commits.append(github_scenario.commit_files("bob", GATE_BRANCH, {"notes.txt": "Mine.\n"})),
        )

    github_scenario.github.add_after_hook(PUSH_REQUEST_PATTERN, schedule_edit_before_next_push)
    github_scenario.sync_run()
    assert edit_commits[0] in github_scenario.run_git("rev-list", GATE_BRANCH)
    assert "round 2" in github_scenario.read_file("draft.txt", GATE_BRANCH)


def test_commit_concurrent_with_round_on_new_inputs_is_merged_and_can_be_approved(local_scenario):
    plan_stage = build_command_stage('echo "plan $ZOO_ROUND" >"$ZOO_OUTPUT_PLAN"', outputs=["plan"])
    spec = local_scenario.build_spec(draft={"inputs": ["plan"]})
    spec["artifacts"]["plan"], spec["stages"] = "plan.txt", {"plan": plan_stage} | spec["stages"]
    local_scenario.run_spec(spec)
    edited_content = FIRST_ROUND_CONTENT.replace("last", "edited")
    concurrent_commit = local_scenario.commit_files("bob", GATE_BRANCH, {"draft.txt": edited_content})
    local_scenario.force_update_branch(GATE_BRANCH, f"{concurrent_commit}~")
    local_scenario.send_command("alice", "rerun", task="plan")
    local_scenario.force_update_branch(GATE_BRANCH, concurrent_commit)
    local_scenario.sync_run()
    assert local_scenario.send_command("alice", "approve").status == "completed"
    assert local_scenario.read_file("final.txt") == edited_content.replace("round 1", "round 2")


def test_push_does_not_recreate_deleted_gate_branch(github_scenario):
    github_scenario.start_run()
    github_scenario.merge_branch("alice")
    github_scenario.github.alice.delete_branch(GATE_BRANCH)
    assert github_scenario.sync_run().status == "completed"
    assert "/gate/" not in github_scenario.run_git("for-each-ref")


def test_stage_is_isolated_from_config_hooks_and_stash_and_engine_runs_no_hooks(local_scenario):
    project = local_scenario.project
    project.run_git("config", "zoo.credential", "private")
    project.write_files({"README.md": "Stashed.\n"})
    project.run_git("stash", "-q")
    project.write_files({"README.md": "Staged.\n"})
    project.run_git("add", "README.md")
    project.write_files({"README.md": "Unstaged.\n"})
    for hook_name in ("reference-transaction", "post-checkout", "post-commit", "post-index-change"):
        project.write_files({f".git/hooks/{hook_name}": '#!/bin/sh\necho hook >>"$HOME/trace"\n'})
        (project.root / ".git/hooks" / hook_name).chmod(0o755)
    user_paths = ("README.md", ".git/index", ".git/config", ".git/HEAD", ".git/refs/stash")
    user_files = [project.root / path for path in user_paths]
    contents_before = [file.read_bytes() for file in user_files]
    project.environ["GIT_INDEX_FILE"] = str(project.root / ".git/index")
    git_mutation_script = (
        'test -z "$(git config zoo.credential)$(git stash list)"; git config user.name x; git config user.email x@x; '
        f"git commit -qam x --allow-empty; git branch stray; {DRAFT_SCRIPT}"
    )
    local_scenario.start_run(draft={"run": git_mutation_script, "checkout": True})
    assert local_scenario.send_command("alice", "approve").status == "completed"
    assert [file.read_bytes() for file in user_files] == contents_before
    assert project.trace == ["draft", "use"]
    assert "stray" not in project.dump_refs()


def test_checked_out_branch_and_its_files_are_updated_only_when_clean(local_scenario):
    project = local_scenario.project
    local_scenario.start_run()
    project.run_git("switch", "-q", MAIN_BRANCH)
    project.write_files({"README.md": "Unsaved.\n"})
    assert "uncommitted changes" in project.run_cli("approve", "r1").stderr
    assert project.run_git("status", "--porcelain", "-uno") == " M README.md"
    project.run_git("commit", "-qam", "Mine")
    local_scenario.sync_run()
    assert project.run_git("status", "--porcelain", "-uno") == ""
    worktree_contents = [(project.root / name).read_text() for name in ("README.md", "final.txt")]
    assert worktree_contents == ["Unsaved.\n", FIRST_ROUND_CONTENT]
    assert project.verify_run() == []


def test_branch_update_does_not_overwrite_ignored_file(local_scenario):
    project = local_scenario.project
    project.commit_files({".gitignore": "final.txt\n"})
    local_scenario.start_run()
    project.run_git("switch", "-q", MAIN_BRANCH)
    project.write_files({"final.txt": "Mine.\n"})
    local_scenario.send_command("alice", "approve")
    assert (project.root / "final.txt").read_text() == "Mine.\n"


def test_branch_is_not_updated_during_rebase(local_scenario):
    project = local_scenario.project
    local_scenario.start_run()
    tip_before = project.run_git("rev-parse", GATE_BRANCH)
    project.run_git("rebase", "--exec", "false", "main", GATE_BRANCH, check=False)
    local_scenario.send_command("alice", "reject", "Again.")
    assert project.run_git("rev-parse", GATE_BRANCH) == tip_before
    project.run_git("rebase", "--abort")
    local_scenario.sync_run()
    assert "round 2" in local_scenario.read_file("draft.txt", GATE_BRANCH)


def test_fast_forward_is_attributed_to_reflog_identity(local_scenario):
    local_scenario.start_run()
    local_scenario.project.merge_gate_branch(GATE_BRANCH, "--ff-only", by=BOB)
    assert [approval.by for approval in filter_events(local_scenario.sync_run(), ev.GateApproved)] == [BOB]


def test_fast_forward_without_reflog_identity_requires_zoo_approve(local_scenario):
    local_scenario.start_run()
    local_scenario.run_git("-c", "core.logAllRefUpdates=false", "branch", "-f", MAIN_BRANCH, GATE_BRANCH)
    assert is_blocked_at_gate(state := local_scenario.sync_run())
    assert "zoo approve" in state.gates["draft"].reopen_reason


def test_artifacts_keep_bytes_and_mode_regardless_of_git_settings(local_scenario):
    local_scenario.project.commit_files({".gitignore": "*.txt\n"})
    local_scenario.run_git("config", "core.autocrlf", "true")
    crlf_script = 'printf "a\\r\\nb\\n" >draft.txt; chmod +x draft.txt'
    local_scenario.start_run(draft={"run": crlf_script, "checkout": True}, use={"checkout": True})
    local_scenario.send_command("alice", "approve")
    assert local_scenario.read_file("draft.txt") == local_scenario.read_file("final.txt") == "a\r\nb\n"
    assert local_scenario.run_git("ls-tree", MAIN_BRANCH, "draft.txt").startswith("100755")


def test_long_notes_with_control_characters_are_stored_unchanged(local_scenario):
    notes = "\0\n\nZoo-Format: 9\n" + "x" * 300_000
    local_scenario.start_run()
    local_scenario.send_command("alice", "reject", notes)
    assert local_scenario.project.read_state().tasks["draft"].notes[0].text == notes
    local_scenario.run_git("fsck", "--strict")


def test_branch_named_zoo_is_refused_with_remedy(local_scenario):
    local_scenario.run_git("branch", "zoo")
    with pytest.raises(Refused, match="git branch -m"):
        local_scenario.start_run()


def test_items_in_one_directory_share_commits_and_are_recorded_as_one_input_entry(local_scenario):
    part_script = 'echo "$ZOO_KEY" >"$ZOO_OUTPUT_PART"'
    parts_stage = build_command_stage(part_script, foreach=str(list(range(30))), outputs=["part"])
    stages = {"parts": parts_stage | {"idempotent": True}, "join": build_command_stage("true", inputs=["part"])}
    state = local_scenario.run_spec({"artifacts": {"part": "parts/{{ key }}.txt"}, "stages": stages})
    assert len(local_scenario.run_git("ls-tree", f"{MAIN_BRANCH}:parts").splitlines()) == 30
    assert int(local_scenario.run_git("rev-list", "--count", f"main..{MAIN_BRANCH}")) < 10
    assert len(state.tasks["join"].inputs["part"]) == 1
