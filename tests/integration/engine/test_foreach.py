"""Tests `foreach` stages, which have one task per item, and pipelines of such stages."""

import json

import pytest

from gitflow_zoo.core.values import Note
from gitflow_zoo.errors import Refused
from tests.support.gated_specs import build_per_item_gate_spec
from tests.support.project import get_task_statuses

TRACE_COMMAND = 'echo "$ZOO_TASK" >> "$HOME/trace"; '


def build_book_spec(project, items, gate=None, **draft_overrides):
    """Write `items` to a file outside the run, so that a rerun of `plan` can change them, and return the spec."""
    write_plan(project, items)
    return {
        "defaults": {"checkout": False},
        "artifacts": {"plan": "plan.json", "draft": "d/{{ key }}.txt", "voice": "v/{{ key }}.txt", "book": "book.txt"},
        "gates": {"review": gate or {}},
        "stages": {
            "plan": {"run": 'cp "$HOME/plan.json" plan.json', "outputs": "plan"},
            "draft": {
                "foreach": "artifacts.plan.items",
                "depends_on": "plan",
                "run": TRACE_COMMAND + 'echo "$ZOO_ITEM $ZOO_ROUND" > "$ZOO_OUTPUT_DRAFT"',
                "outputs": "draft",
                **({} if gate is None else {"gate": "review"}),
                **draft_overrides,
            },
            "voice": {
                "foreach": draft_overrides.get("foreach", "artifacts.plan.items"),
                "run": TRACE_COMMAND + 'cat d/* > "$ZOO_OUTPUT_VOICE"',
                "inputs": "draft",
                "outputs": "voice",
            },
            "join": {
                "run": TRACE_COMMAND + "cat /dev/null $ZOO_INPUT_VOICE > book.txt",
                "inputs": "voice",
                "outputs": "book",
            },
        },
    }


def write_plan(project, items, **extra_fields):
    (project.home / "plan.json").write_text(json.dumps({"items": items, **extra_fields}))


def test_item_reads_matching_input_and_join_reads_all_in_order(forge_project):
    forge_project.run_spec(build_book_spec(forge_project, ["z", "a", "m"]))
    assert forge_project.read_file("book.txt") == "z 1\na 1\nm 1\n"


def test_empty_list_completes_stage_and_runs_join(forge_project):
    state = forge_project.run_spec(build_book_spec(forge_project, []))
    assert set(get_task_statuses(state).values()) == {"done"}
    assert forge_project.trace == ["join"]


@pytest.mark.parametrize(
    ("items", "draft_overrides", "expected_reason"),
    [
        ("abc", {}, 'must give a list, but gives "abc"'),
        ([], {"foreach": "artifacts.plan.chapters"}, "chapters"),
        (["a", "b", "a"], {}, 'items 1 and 3 have the same key, "a"'),
    ],
)
def test_invalid_list_fails_stage_with_reason(project, items, draft_overrides, expected_reason):
    state = project.run_spec(build_book_spec(project, items, **draft_overrides))
    assert get_task_statuses(state) == {"plan": "done", "draft": "failed", "voice": "skipped", "join": "skipped"}
    assert expected_reason in state.tasks["draft"].reason


def test_similar_keys_get_distinct_paths(forge_project):
    forge_project.run_spec(build_book_spec(forge_project, ["a/b", "a-b", "../x", "第一"], gate={"per_item": True}))
    for key in ("a/b", "a-b", "../x", "第一"):
        forge_project.send_command("approve", f"draft/{key}")
    assert forge_project.read_file("book.txt") == "a/b 1\na-b 1\n../x 1\n第一 1\n"


def test_colliding_item_paths_fail_stage(project):
    spec = build_book_spec(project, [{"name": "same"}, {"name": "same"}])
    spec["artifacts"]["draft"] = "d/{{ item.name }}.txt"
    assert "is also the path of" in project.run_spec(spec).tasks["draft"].reason


def test_approved_item_proceeds_while_sibling_waits(forge_project):
    forge_project.run_spec(build_book_spec(forge_project, ["a", "b"], gate={"per_item": True}))
    statuses = get_task_statuses(forge_project.send_command("approve", "draft/b"))
    assert [statuses[name] for name in ("voice/a", "voice/b", "join")] == ["pending", "done", "pending"]


def test_failed_item_blocks_only_its_pipeline_and_join(project):
    command = 'test "$ZOO_KEY" != b -o -e "$HOME/fixed"; echo "$ZOO_KEY" > "$ZOO_OUTPUT_DRAFT"; ' + TRACE_COMMAND
    statuses = get_task_statuses(project.run_spec(build_book_spec(project, ["a", "b"], run=command)))
    task_ids = ("draft", "voice/a", "voice/b", "join")
    assert [statuses[task_id] for task_id in task_ids] == ["failed", "done", "skipped", "skipped"]
    (project.home / "fixed").touch()
    assert project.send_command("rerun", "draft").status == "completed"
    assert project.trace == ["draft/a", "voice/a", "draft/b", "voice/b", "join"]


def test_removed_item_loses_files_and_gate(forge_project):
    forge_project.run_spec(build_book_spec(forge_project, ["a", "b", "c"], gate={"per_item": True}))
    forge_project.send_command("approve", "draft/a")
    forge_project.send_command("approve", "draft/c")
    trace_length = len(forge_project.trace)
    write_plan(forge_project, ["a"])
    state = forge_project.send_command("rerun", "plan")
    assert (state.status, state.gates, forge_project.trace[trace_length:]) == ("completed", {}, ["join"])
    assert [forge_project.read_file(path) for path in ("d/c.txt", "v/c.txt", "book.txt")] == [None, None, "a 1\n"]


def test_items_rerun_when_other_input_field_changes(project):
    project.run_spec(build_book_spec(project, ["a"]))
    write_plan(project, ["a"], tone="dry")
    assert project.send_command("rerun", "plan").tasks["draft/a"].round == 2


def test_comment_on_one_item_reruns_only_that_item(forge_project):
    state = forge_project.run_spec(build_book_spec(forge_project, ["a", "b", "c"], gate={}))
    assert list(state.gates) == ["draft"]
    if github := getattr(forge_project, "github", None):
        line_comments = [{"path": "d/b.txt", "line": 1, "body": "?"}]
        github.bob.request_changes(github.get_pull("zoo/r1/gate/draft"), "One slip.", line_comments)
        forge_project.sync_run()
    else:
        forge_project.send_command("reject", text="One slip.", comments=[Note(text="?", path="d/b.txt", line=1)])
    forge_project.send_command("reject", "draft/c", "This too.")
    with pytest.raises(Refused, match="share one gate"):
        forge_project.send_command("approve", "draft/a")
    forge_project.send_command("approve")
    assert forge_project.read_file("book.txt") == "a 1\nb 2\nc 2\n"


def test_rejection_without_item_reruns_all_items(project):
    project.run_spec(build_book_spec(project, ["a", "b"], gate={}))
    project.send_command("reject", text="All of it.")
    project.send_command("approve")
    assert project.read_file("book.txt") == "a 2\nb 2\n"


def test_denied_item_is_omitted_with_on_deny_skip(forge_project):
    forge_project.run_spec(build_book_spec(forge_project, ["a", "b"], gate={"on_deny": "skip"}))
    forge_project.send_command("deny", "draft/a")
    assert forge_project.read_file("d/a.txt", "zoo/r1/gate/draft") is None
    assert forge_project.send_command("approve").status == "completed"
    assert (forge_project.read_file("book.txt"), forge_project.read_file("d/a.txt")) == ("b 1\n", None)


def test_condition_referencing_item_is_evaluated_per_item(project):
    state = project.run_spec(build_book_spec(project, ["a", "b"], when="item != 'a'"))
    assert (state.tasks["draft/a"].status, project.read_file("book.txt")) == ("skipped", "b 1\n")


def test_long_text_with_metacharacters_is_passed_verbatim(forge_project):
    special_text = "\"'$(touch x) `id` {{ run.id }} {% raw %} \\n #1 @bob " * 4000
    copy_command = 'cp "$ZOO_CONTEXT" "$ZOO_OUTPUT_DRAFT"'
    forge_project.run_spec(build_book_spec(forge_project, [special_text], gate={}, run=copy_command))
    note_text = special_text.strip() if not hasattr(forge_project, "github") else special_text[:50_000].strip()
    state = forge_project.send_command("reject", text=note_text)
    (path,) = state.tasks.get_leaf_tasks(state.tasks["draft"])[0].outputs["draft"]
    context = json.loads(forge_project.read_file(path, "zoo/r1/gate/draft"))
    assert len(special_text) > 200_000 and (context["item"], context["notes"][0]["text"]) == (special_text, note_text)


def test_outputs_of_item_with_skipped_review_reach_run_branch(project):
    write_stage = {"foreach": "[1, 2]", "run": 'echo "$ZOO_ITEM" > "$ZOO_OUTPUT_PART"', "outputs": "part"}
    review_stage = {"foreach": "[1, 2]", "inputs": "part", "gate": "g", "when": "item == 2"}
    stages = {"write": write_stage, "look": review_stage}
    project.run_spec({"artifacts": {"part": "p/{{ key }}"}, "gates": {"g": {}}, "stages": stages})
    assert (project.read_file("p/1"), project.read_file("p/2"), project.verify_run()) == ("1\n", None, [])


def test_approve_all_decides_each_open_gate_of_stage(forge_project):
    forge_project.run_spec(build_per_item_gate_spec(3))
    forge_project.send_command("deny", "draft/1")
    assert "takes a stage" in forge_project.run_cli("approve", "r1", "draft/0", "--all", expected_exit_code=2).stderr
    state = forge_project.send_command("approve", "draft", all_items=True)
    assert [state.tasks[f"draft/{index}"].status for index in range(3)] == ["done", "failed", "done"]


@pytest.mark.parametrize(
    ("bad_item", "key", "variable"), [("a\0b", "item[0]", "ZOO_ITEM"), ({"id": "a\0b"}, "item.id", "ZOO_KEY")]
)
def test_item_with_nul_fails_before_its_command_runs(project, bad_item, key, variable):
    project.commit_files({"items.json": json.dumps([bad_item, "good" if variable == "ZOO_ITEM" else {"id": "g"}])})
    stage = {"foreach": "artifacts.list", "key": key, "run": 'echo "$ZOO_KEY" >>"$HOME/trace"'}
    state = project.run_spec({"artifacts": {"list": "items.json"}, "stages": {"each": stage}})
    (failed_task,) = (task for task in state.tasks if task.item and task.status == "failed")
    assert "NUL" in failed_task.reason
    assert variable in failed_task.reason
    assert project.trace == ["g"]


def test_param_with_nul_is_refused(project):
    spec = {"params": {"topic": {"default": "a"}}, "stages": {"use": {"run": "true"}}}
    with pytest.raises(Refused, match="NUL"):
        project.run_spec(spec, {"topic": "a\0b"})
    with pytest.raises(Refused, match="NUL"):
        project.run_spec(spec | {"params": {"topic": {"default": "a\0b"}}})
