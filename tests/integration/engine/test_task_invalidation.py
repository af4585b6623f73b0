"""Tests that `on_reject` targets, reruns and manual edits invalidate the affected tasks and no others."""

import pytest

from gitflow_zoo.core.values import Note
from gitflow_zoo.errors import Refused
from gitflow_zoo.git.objects import ObjectDatabase
from tests.support.project import get_task_statuses

TRACE_COMMAND = 'echo "$ZOO_TASK" >> "$HOME/trace"; '


def build_chain_spec(gate=None, first_command='echo "round $ZOO_ROUND" > a.txt', **overrides):
    return {
        "concurrency": 1,
        "artifacts": {"a": "a.txt", "b": "b.txt", "c": "c.txt", "side": "side.txt"},
        "gates": {"g": gate or {}, "aside": {}},
        "stages": {
            "a": {"run": TRACE_COMMAND + first_command, "outputs": "a"},
            "check": {"run": TRACE_COMMAND + "cp a.txt b.txt", "inputs": "a", "outputs": "b"},
            "c": {"run": TRACE_COMMAND + "cp b.txt c.txt", "inputs": "b", "outputs": "c", "gate": "g"},
            "side": {"run": TRACE_COMMAND + "echo side > side.txt", "outputs": "side", "gate": "aside"},
        },
        **overrides,
    }


def trace_action(project, action):
    """Call `action`, and return the ids of the tasks that it executed and the resulting state."""
    trace_length = len(project.trace)
    state = action()
    return project.trace[trace_length:], state


def run_and_approve(project, spec, params=None):
    project.run_spec(spec, params)
    project.send_command("approve", "side")
    assert project.send_command("approve", "c").status == "completed"


def test_on_reject_reruns_intermediate_stage_before_gate_reopens(forge_project):
    forge_project.run_spec(build_chain_spec({"on_reject": "a"}))
    executed_ids, state = trace_action(forge_project, lambda: forge_project.send_command("reject", "c", "Start over."))
    assert (executed_ids, state.tasks["a"].notes[0].text) == (["a", "check", "c"], "Start over.")
    assert [forge_project.read_file(path, "zoo/r1/gate/c") for path in ("b.txt", "c.txt")] == ["round 2\n"] * 2


def test_on_reject_with_unchanged_output_returns_to_gate(forge_project):
    forge_project.run_spec(build_chain_spec({"on_reject": "a"}, first_command="echo same > a.txt"))
    executed_ids, state = trace_action(forge_project, lambda: forge_project.send_command("reject", "c", "Start over."))
    assert (executed_ids, get_task_statuses(state)["c"]) == (["a"], "waiting")
    assert get_task_statuses(forge_project.send_command("approve", "c"))["c"] == "done"


def test_on_reject_at_step_pace_does_not_wait_for_continue(project):
    project.run_spec(build_chain_spec({"on_reject": "a"}, pace="step"))
    for _ in range(2):
        project.send_command("continue")
    executed_ids, _ = trace_action(project, lambda: project.send_command("reject", "c", "Start over."))
    assert executed_ids == ["a", "check", "c"]


def test_rerun_with_same_output_keeps_approvals(forge_project):
    run_and_approve(forge_project, build_chain_spec(first_command="echo same > a.txt"))
    executed_ids, state = trace_action(forge_project, lambda: forge_project.send_command("rerun", "a"))
    assert (executed_ids, state.status, state.tasks["c"].is_approved) == (["a"], "completed", True)


def test_rerun_with_new_output_opens_new_gate(forge_project):
    run_and_approve(forge_project, build_chain_spec())
    executed_ids, state = trace_action(forge_project, lambda: forge_project.send_command("rerun", "a", "Better."))
    assert (executed_ids, state.gates["c"].branch) == (["a", "check", "c"], "zoo/r1/gate/c.2")
    assert forge_project.read_file("c.txt") == "round 1\n"
    forge_project.send_command("approve")
    assert (forge_project.read_file("c.txt"), forge_project.verify_run()) == ("round 2\n", [])


def test_updated_spec_reruns_only_affected_stages(forge_project):
    spec = build_chain_spec(first_command="false")
    forge_project.run_spec(spec)
    forge_project.send_command("approve", "side")
    spec["stages"]["a"]["run"] = TRACE_COMMAND + "echo fixed > a.txt"
    spec["stages"]["side"]["timeout"] = "1h"
    forge_project.write_spec(spec)
    executed_ids, state = trace_action(forge_project, lambda: forge_project.send_command("rerun", "a", spec="flow"))
    assert (executed_ids, state.tasks["side"].is_approved) == (["a", "check", "c"], True)


def test_stage_removed_from_spec_loses_files_and_gate(project):
    spec = build_chain_spec()
    project.run_spec(spec)
    project.send_command("approve", "side")
    del spec["stages"]["side"], spec["stages"]["c"]
    project.write_spec(spec)
    state = project.send_command("rerun", "check", spec="flow")
    assert (state.status, state.gates, project.read_file("side.txt")) == ("completed", {}, None)
    assert (project.get_status_report()["status"], project.verify_run()) == ("completed", [])


def test_updated_param_is_passed_to_stages(forge_project):
    spec = build_chain_spec(first_command='echo "$ZOO_PARAM_N" > a.txt', params={"n": {"type": "integer", "max": 5}})
    forge_project.run_spec(spec, {"n": "1"})
    with pytest.raises(Refused, match="5"):
        forge_project.send_command("rerun", "a", params={"n": "6"})
    forge_project.send_command("rerun", "a", params={"n": "2"})
    assert forge_project.read_file("c.txt", "zoo/r1/gate/c") == "2\n"


def test_new_base_updates_scripts_without_invalidating_other_tasks(forge_project):
    forge_project.commit_files({"make.sh": "exit 1"})
    forge_project.run_spec(build_chain_spec(first_command="bash make.sh"))
    forge_project.commit_files({"make.sh": "echo fixed > a.txt"})
    executed_ids, _ = trace_action(forge_project, lambda: forge_project.send_command("rerun", "a", base="HEAD"))
    assert (executed_ids, forge_project.read_file("make.sh")) == (["a", "check", "c"], "echo fixed > a.txt")


def test_rerun_comment_can_update_spec_and_base(github_project):
    github_project.run_spec(build_chain_spec(first_command="false"))
    github_project.write_spec(build_chain_spec(first_command="cp given.txt a.txt"))
    github_project.github.alice.commit_files("fix", {"given.txt": "given\n"}, start_branch="main")
    tracking_issue = github_project.github.issues[0]
    github_project.github.bob.post_comment(tracking_issue, "/zoo rerun a --spec specs/flow.yml --base fix")
    github_project.sync_run()
    assert github_project.read_file("b.txt") == "given\n"


def test_manual_edit_is_adopted_and_dependents_rerun(forge_project):
    run_and_approve(forge_project, build_chain_spec())
    forge_project.commit_files({"a.txt": "by hand\n"}, branch="zoo/r1/main")
    executed_ids, state = trace_action(forge_project, forge_project.sync_run)
    content = forge_project.read_file("b.txt")
    assert (executed_ids, content, state.tasks["side"].is_approved) == (["check", "c"], "by hand\n", True)


def test_edit_commits_to_branch_with_newest_version(forge_project):
    forge_project.run_spec(build_chain_spec())
    with forge_project.open_zoo() as zoo:
        zoo.edit("r1", "side", lambda files: files[0].write_text("at the gate\n"))
        zoo.edit("r1", "b", lambda files: files[0].write_text("on the branch\n"))
    assert forge_project.read_file("side.txt", "zoo/r1/gate/side") == "at the gate\n"
    assert forge_project.read_file("c.txt", "zoo/r1/gate/c") == "on the branch\n"


def test_skipped_task_cannot_be_rerun(project):
    project.run_spec(build_chain_spec(first_command="false"))
    with pytest.raises(Refused, match="a failed"):
        project.send_command("rerun", "check")


def test_approval_does_not_apply_after_manual_edit_of_input(project):
    project.run_spec(build_chain_spec())
    project.commit_files({"b.txt": "by hand\n"}, branch="zoo/r1/main")
    state = project.send_command("approve", "c")
    assert (get_task_statuses(state)["c"], project.read_file("c.txt")) == ("waiting", None)


def test_task_argument_is_optional_while_other_gate_awaits_rerun(project):
    spec = build_chain_spec({"on_reject": "a"})
    spec["stages"]["a"]["gate"] = "aside"
    del spec["stages"]["side"]
    project.run_spec(spec)
    project.send_command("approve")
    assert set(project.send_command("reject", text="Start over.").gates) == {"a", "c"}
    assert project.send_command("approve").tasks["a"].is_approved


def test_draft_under_review_supersedes_output_derived_from_previous_round(project):
    stages = {
        "write": {"run": "echo draft $ZOO_ROUND > a.txt", "outputs": "a", "gate": "g"},
        "polish": {"run": "echo polished >> a.txt", "inputs": "a", "outputs": "a"},
    }
    project.run_spec({"artifacts": {"a": "a.txt"}, "gates": {"g": {}}, "stages": stages})
    project.send_command("approve")
    project.send_command("rerun", "write")
    with project.open_zoo() as zoo:
        assert zoo.files("r1", "a")[0].read() == b"draft 2\n"
        zoo.edit("r1", "a", lambda files: files[0].write_text("mine\n"))
    project.commit_files({"a.txt": "misplaced\n"}, branch="zoo/r1/gate/write")
    assert "Use zoo/r1/gate/write.2" in project.run_cli("sync", "r1").stderr
    project.send_command("approve")
    assert project.read_file("a.txt") == "mine\npolished\n"


def test_converting_stage_to_foreach_removes_previous_output(project):
    stage = {"run": 'touch "$ZOO_OUTPUT_A"', "outputs": "a"}
    project.run_spec({"artifacts": {"a": "a.txt"}, "stages": {"a": stage}})
    project.write_spec({"artifacts": {"a": "a-{{ key }}.txt"}, "stages": {"a": stage | {"foreach": "[1]"}}})
    project.send_command("rerun", "a", spec="flow")
    assert project.run_git("diff", "--name-only", "main", "zoo/r1/main") == "a-1.txt"


def test_write_into_locked_directory_is_refused(project):
    stages = {
        "a": {"run": "echo 1 > d/b", "outputs": "d", "gate": "g"},
        "b": {"run": "echo 2 > d/b", "outputs": "b", "depends_on": "a"},
    }
    project.run_spec({"artifacts": {"d": "d/", "b": "d/b"}, "gates": {"g": {"lock": True}}, "stages": stages})
    assert "locked" in project.send_command("approve").tasks["b"].reason
    assert project.read_file("d/b") == "1\n"


@pytest.mark.parametrize("text", ["Vague.", "```suggestion\nbetter\n```"])
def test_object_read_count_does_not_grow_with_note_count(project, monkeypatch, text):
    stage = {"run": 'seq "$ZOO_ROUND" 9999 > long.txt', "outputs": ["long"], "gate": "review"}
    spec = {"artifacts": {"long": "long.txt"}, "gates": {"review": {}}, "stages": {"count": stage}}
    object_sizes, original_read_object = [], ObjectDatabase.read_object

    def read_and_record_size(*args):
        content = original_read_object(*args)
        object_sizes.append(len(content))
        return content

    monkeypatch.setattr(ObjectDatabase, "read_object", read_and_record_size)

    def count_large_reads(note_count):
        project.run_spec(spec, run=f"r{note_count}")
        object_sizes.clear()
        comments = [Note(text=text, path="long.txt", line=line_index + 1) for line_index in range(note_count)]
        assert project.send_command("reject", comments=comments, run=f"r{note_count}").tasks["count"].round == 2
        return sum(size > 40_000 for size in object_sizes)

    assert 0 < count_large_reads(20) <= count_large_reads(1)
