"""Tests that a base update carries accepted work, drafts, edits and votes, and routes conflicts."""

import json

import pytest

from gitflow_zoo.core import events as ev
from gitflow_zoo.errors import Refused
from tests.fakes.messages_api import (
    extract_request_text,
    make_edit_call,
    make_model_response,
    make_report_call,
    make_tool_call,
)
from tests.support.code_project import GATE_BRANCH, RESULT_BRANCH, WRITE_SCRIPT, build_code_spec, render_code
from tests.support.project import wait_until

MAIN_CHANGE = {"code.txt": render_code(line20="main"), "new.txt": "new\n"}
MERGED_CODE = render_code(line2="run", line20="main")
AGENT_SPEC = build_code_spec(roles={"coder": {"kind": "agent", "capabilities": ["file_read", "file_write"]}})
AGENT_SPEC["stages"]["write"] = {"role": "coder", "prompt": "Edit.", "outputs": ["code"], "gate": "review"}


def build_traced_stage(name, **keys):
    return {"run": f'echo {name} >>"$HOME/trace"', "inputs": ["code"]} | keys


def test_clean_update_keeps_approval_and_repeats_only_checks(code):
    stages = {
        "check": build_traced_stage("check", idempotent=True),
        "notify": build_traced_stage("notify", depends_on=["check"]),
        "deploy": build_traced_stage("deploy", depends_on=["notify"], once=True),
        "summarize": {"run": 'echo summarize >>"$HOME/trace"; echo text >summary.txt', "inputs": ["code"]}
        | {"outputs": ["summary"], "depends_on": ["deploy"], "idempotent": True},
    }
    code.complete_run(build_code_spec(stages=stages, artifacts={"code": "./", "summary": "summary.txt"}))
    code.commit_to("main", MAIN_CHANGE)
    state = code.send_command("update")
    assert code.trace == ["write", "check", "notify", "deploy", "summarize", "check"]
    assert (state.status, state.tasks["write"].is_approved, code.verify_run()) == ("completed", True, [])
    assert (code.merge_delivery(), code.read_file("summary.txt", "main")) == (MERGED_CODE, "text\n")


def test_update_at_gate_keeps_draft_edit_and_vote(code):
    code.run_spec(build_code_spec(gate={"quorum": 2}))
    code.commit_to(GATE_BRANCH, {"code.txt": render_code(line2="run", line10="edit")})
    code.send_command("approve", by="bob")
    code.commit_to("main", MAIN_CHANGE)
    assert code.send_command("update").gates["write"].round == 1
    assert code.read_file("new.txt", GATE_BRANCH) == "new\n"
    assert (code.send_command("approve").status, code.trace, code.verify_run()) == ("completed", ["write"], [])
    assert code.merge_delivery() == render_code(line2="run", line10="edit", line20="main")


@pytest.mark.parametrize("branch", [GATE_BRANCH, "zoo/r1/main"])
def test_manual_merge_of_base_is_update_and_not_edit(code, branch):
    code.run_spec(build_code_spec())
    base = code.commit_to("main", MAIN_CHANGE)
    code.merge_branch("main", branch)
    state = code.send_command("approve")
    assert (state.status, state.plan.base, code.trace, code.verify_run()) == ("completed", base, ["write"], [])
    assert not any(isinstance(event, ev.ManualEditAdopted | ev.ManualEditReverted) for event in state.events)
    assert (code.merge_delivery(), code.read_file("new.txt", "main")) == (MERGED_CODE, "new\n")


def test_manual_resolution_at_gate_is_approved_without_rerun(code):
    code.run_spec(build_code_spec())
    code.commit_to("main", {"code.txt": render_code(line2="main")})
    code.merge_branch("main", GATE_BRANCH, resolution={"code.txt": render_code(line2="resolved")})
    assert (code.send_command("approve").status, code.trace, code.verify_run()) == ("completed", ["write"], [])
    assert code.merge_delivery() == render_code(line2="resolved")


def test_approval_of_commit_from_before_update_reverts_nothing(github_code, fake_github):
    old_head = github_code.run_spec(build_code_spec()).gates["write"].head
    github_code.commit_to("main", MAIN_CHANGE)
    github_code.send_command("update")
    fake_github.bob.submit_review(fake_github.get_pull(GATE_BRANCH), "/zoo approve", commit=old_head)
    assert (github_code.sync_run().status, github_code.verify_run()) == ("completed", [])
    assert github_code.merge_delivery() == MERGED_CODE


def test_rerun_on_new_base_gives_agent_its_draft_with_edit(local_code, fake_model):
    local_code.environ.update(fake_model.environ)
    fake_model.script += [
        make_model_response(make_edit_call("code.txt", "\n2\n", "\nrun\n"), make_report_call("Done.")),
        make_model_response(),
        make_model_response(make_edit_call("code.txt", "\n28\n", "\nsecond\n"), make_report_call("Done.")),
        make_model_response(),
    ]
    local_code.run_spec(AGENT_SPEC)
    local_code.commit_to(GATE_BRANCH, {"code.txt": render_code(line2="run", line10="edit")})
    local_code.commit_to("main", MAIN_CHANGE)
    local_code.send_command("rerun", "write", base="main")
    local_code.send_command("approve")
    assert local_code.merge_delivery() == render_code(line2="run", line10="edit", line20="main", line28="second")


def test_agent_gets_both_sides_of_conflict_and_must_remove_markers(local_code, fake_model):
    local_code.environ.update(fake_model.environ)
    resolution = make_tool_call("create_file", path="code.txt", content=render_code(line2="both"))
    fake_model.script += [
        make_model_response(make_edit_call("code.txt", "\n2\n", "\nrun\n"), make_report_call("Done.")),
        make_model_response(),
        make_model_response(make_report_call("Nothing to do.", done=[1])),
        make_model_response(),
        make_model_response(resolution, make_report_call("Resolved.", done=[1])),
        make_model_response(),
    ]
    local_code.complete_run(AGENT_SPEC)
    local_code.commit_to("main", {"code.txt": render_code(line2="main")})
    assert local_code.send_command("update").status == "waiting_gate"
    assert "run\n||||||| before both changes\n2\n=======\nmain" in extract_request_text(fake_model.requests[2])
    assert "code.txt still has conflict markers" in extract_request_text(fake_model.requests[4])
    assert local_code.read_file("code.txt") == render_code(line2="main")
    local_code.send_command("approve")
    assert (local_code.verify_run(), local_code.merge_delivery()) == ([], render_code(line2="both"))


def test_clean_merge_that_breaks_schema_goes_to_task(local_code):
    local_code.commit_to("main", {"list.json": "[\n1,\n2,\n3,\n4\n]\n"})
    artifacts = {"code": {"path": "list.json", "schema": {"type": "array", "maxItems": 5}}}
    script = """cp "$ZOO_REVIEW_NOTES" "$HOME/notes"; printf '[\\n0,\\n1,\\n2,\\n3,\\n4\\n]\\n' >list.json"""
    local_code.complete_run(build_code_spec(artifacts=artifacts, write={"run": script}))
    local_code.commit_to("main", {"list.json": "[\n1,\n2,\n3,\n4,\n5\n]\n"})
    assert local_code.send_command("update").status == "waiting_gate"
    assert "After a merge with the changes from the base branch, list.json" in local_code.last_notes


@pytest.mark.parametrize(
    ("spec", "cause"),
    [(build_code_spec(gate={"lock": True}), "is locked"), (build_code_spec(write={"once": True}), "runs only once")],
)
def test_conflict_in_final_result_refuses_update(code, spec, cause):
    base = code.complete_run(spec).plan.base
    code.commit_to("main", {"code.txt": render_code(line2="main")})
    with pytest.raises(Refused, match=f"code.txt conflicts with the base branch, and write {cause}"):
        code.send_command("update")
    code.merge_branch("main", "zoo/r1/result", resolution={"code.txt": render_code(line2="resolved")})
    assert (code.sync_run().plan.base, code.trace) == (base, ["write"])
    assert code.merge_delivery() == render_code(line2="resolved")


@pytest.mark.parametrize(("main_line", "attempt_count"), [("line20", 1), ("line2", 2)], ids=["clean", "conflict"])
def test_task_that_runs_during_update_is_merged_when_it_finishes(local_code, main_line, attempt_count):
    script = f'{WRITE_SCRIPT}\nuntil [ -e "$HOME/go" ]; do sleep 0.02; done'
    local_code.write_spec(build_code_spec(write={"run": script}))
    process = local_code.spawn_cli("run", "flow", "--id", "r1")
    wait_until(lambda: local_code.trace)
    base = local_code.commit_to("main", {"code.txt": render_code(**{main_line: "main"}), "new.txt": "new\n"})
    local_code.send_command("update")
    wait_until(lambda: local_code.read_state().plan.base == base)
    (local_code.home / "go").touch()
    process.communicate()
    local_code.send_command("approve")
    assert local_code.merge_delivery() == render_code(**{main_line: "main"} | {"line2": "run"})
    assert (len(local_code.trace), local_code.read_file("new.txt", "main")) == (attempt_count, "new\n")


def test_update_follows_renamed_file(local_code):
    local_code.complete_run()
    local_code.commit_to("main", {"code.txt": None, "src/é.txt": render_code()})
    assert local_code.send_command("update").status == "completed"
    assert (local_code.merge_delivery(), local_code.read_file("src/é.txt", "main")) == (None, render_code(line2="run"))


def test_diff_of_new_round_omits_base_changes(local_code):
    local_code.run_spec(build_code_spec())
    local_code.send_command("reject", text="Again.")
    local_code.commit_to("main", MAIN_CHANGE)
    local_code.set_edit(line2="second")
    local_code.send_command("rerun", "write", base="main")
    changed_lines = [line for line in local_code.run_cli("diff", "r1").stdout.splitlines()[4:] if line[0] in "+-"]
    assert changed_lines == ["-run", "+second"]


def test_base_in_comment_names_branch_on_forge(github_code, fake_github):
    github_code.run_spec(build_code_spec())
    base = github_code.commit_to("main", MAIN_CHANGE)
    fake_github.bob.post_comment(fake_github.issues[0], "/zoo rerun write --base main")
    assert github_code.sync_run().plan.base == base != github_code.run_git("rev-parse", "main")


def test_update_keeps_unpushed_commit_of_base(github_code):
    github_code.commit_files({"unpushed.txt": "local\n"})
    github_code.run_spec(build_code_spec())
    github_code.commit_to("main", MAIN_CHANGE)
    github_code.send_command("update")
    assert github_code.send_command("approve").delivery.edited_paths == ("unpushed.txt",)
    assert (github_code.merge_delivery(), github_code.read_file("unpushed.txt", "main")) == (MERGED_CODE, "local\n")


def test_verify_reports_update_that_changes_approved_content(local_code):
    local_code.complete_run()
    with local_code.open_zoo() as zoo:
        context = zoo.run_repository.find_run("r1", for_write=True)
        state, trees = context.state, context.trees
        outputs = {"code": {"./": trees.edit_tree(context.base_tree, {"forged.txt": trees.write_blob(b"x")})}}
        tasks = {"write": ev.RebasedTask(outputs=outputs, accepted_outputs=outputs)}
        forged = ev.BaseUpdated(base=state.plan.base, ancestor_tree="", main_head=state.main_head, tasks=tasks)
        context.journal.record_event(forged)
        context.journal.save_events(durable=True)
    assert any("write was accepted without passing its gate" in problem for problem in local_code.verify_run())


@pytest.mark.parametrize("method", ["merge", "squash"])
def test_rerun_on_rewritten_base_leaves_out_removed_commit(local_code, method):
    local_code.commit_to("main", {"leak.txt": "leak\n"})
    local_code.complete_run()
    local_code.commit_to(RESULT_BRANCH, {"code.txt": render_code(line2="run", line10="edit")})
    local_code.run_git("reset", "-q", "--hard", "HEAD~")
    local_code.commit_to("main", MAIN_CHANGE)
    local_code.send_command("rerun", "write", base="main")
    local_code.send_command("approve")
    assert local_code.verify_run() == []
    assert local_code.merge_delivery(method) == render_code(line2="run", line10="edit", line20="main")
    assert local_code.read_file("leak.txt", "main") is None


def test_update_is_refused_if_base_moved_file_out_of_artifact(local_code):
    local_code.complete_run(build_code_spec(artifacts={"code": "code.txt"}))
    local_code.commit_to("main", {"code.txt": None, "lib/code.txt": render_code()})
    with pytest.raises(Refused, match=r"moved out of the outputs of write\. zoo/r1/result can be merged as it is"):
        local_code.send_command("update")
    assert local_code.merge_delivery() is None
    assert local_code.read_file("lib/code.txt", "main") == render_code(line2="run")


def build_human_spec():
    spec = build_code_spec(artifacts={"code": "code.txt"}, roles={"author": "human"})
    spec["stages"]["write"] = {"role": "author", "prompt": "Edit.", "inputs": ["code"], "outputs": ["code"]}
    return spec | {"gates": {}}


def test_submitted_copy_from_before_update_does_not_revert_base(local_code):
    local_code.run_spec(build_human_spec())
    (local_code.home / "code.txt").write_text(render_code(line2="run"))
    local_code.commit_to("main", MAIN_CHANGE)
    local_code.send_command("update")
    local_code.run_cli("submit", "r1", "write", str(local_code.home / "code.txt"))
    local_code.commit_to("main", {"code.txt": render_code(line2="main", line20="main")})
    assert local_code.read_file("code.txt", RESULT_BRANCH) == MERGED_CODE
    assert "conflicts with a change from the base branch" in local_code.run_cli("update", "r1").stdout


def test_command_agent_revises_draft_with_its_deletions(local_code):
    command = 'if [ "$ZOO_ROUND" = 1 ]; then mv README.md NEWS.md; else echo more >>NEWS.md; fi'
    catalog = {
        "agents": {"program": {"command": command, "sandbox": "process", "capabilities": ["file_read", "file_write"]}}
    }
    local_code.write_files({"zoo.yml": json.dumps(catalog)})
    local_code.complete_run(AGENT_SPEC)
    local_code.send_command("reject", text="More.")
    local_code.send_command("approve")
    files = [local_code.read_file(path, RESULT_BRANCH) for path in ("README.md", "NEWS.md")]
    assert files == [None, "A project.\nmore\n"]


def test_gate_after_update_does_not_show_base_changes_as_revision(github_code, fake_github):
    github_code.run_spec(build_code_spec())
    github_code.commit_to("main", MAIN_CHANGE)
    github_code.send_command("update")
    github_code.set_edit(line2="second")
    github_code.send_command("reject", text="Again.")
    comments = "\n".join(comment.body for comment in fake_github.get_pull(GATE_BRANCH).comments)
    assert ("<ins>second</ins>" in comments, "<ins>main</ins>" in comments) == (True, False)
