"""Tests for `zoo run --fixtures`. No test has a model key or a reachable model."""

import json
import shutil

import pytest

from gitflow_zoo.errors import Refused

BOOK_SPEC = r"""
artifacts:
  outline: {path: outline.json, schema: {type: array}}
  chapter: "{{ run.id }}/{{ key }}.md"
  code: ./
roles: {writer: {capabilities: [file_write, shell, forge_read]}, critic: agent}
gates: {critique: {approver: critic, per_item: true}}
stages:
  plan: {role: writer, prompt: Plan., outputs: [outline], retries: 5, backoff: 1ms}
  write: {role: writer, prompt: Write., foreach: artifacts.outline, outputs: [chapter], gate: critique}
  implement: {role: writer, prompt: Implement., inputs: [code], outputs: [code]}
"""
BOOK_FIXTURES = {
    "outline.json": '["one", "two"]',
    "r1/one.md": "One\n",
    "RUN_ID/two.md": "Two\n",
    "src/main.py": "pass\n",
    "verdict.json": '{"decision": "approve"}',
    "_tasks/write+two/verdict.json": '{"decision": "reject", "notes": "Expand it."}',
    "_tasks/write@2/verdict.json": '{"decision": "approve"}',
    "_tasks/write+two@2/RUN_ID/two.md": "Two, expanded\n",
}
REPLY_SPEC = """
artifacts: {reply: reply.md, summary: summary.md}
roles: {writer: agent}
gates: {review: {}}
stages:
  draft: {role: writer, prompt: Reply., outputs: [reply], gate: review}
  answer: {post: comment, inputs: reply}
  summarize: {role: writer, prompt: Summarize., inputs: [reply], outputs: [summary]}
"""


def run_with_fixtures(project, spec, fixtures, **options):
    project.write_spec(spec)
    project.write_files({f"fixtures/{path}": content for path, content in fixtures.items()})
    with project.open_zoo() as zoo:
        zoo.start("flow", run="r1", fixtures=project.root / "fixtures", **options)
        return zoo.sync("r1")


def test_fixtures_replace_agents_by_path_item_and_round(project):
    state = run_with_fixtures(project, BOOK_SPEC, BOOK_FIXTURES)
    assert state.status == "completed"
    assert [state.tasks[task_id].round for task_id in ("write/one", "write/two")] == [1, 2]
    assert project.read_file("r1/two.md") == "Two, expanded\n"
    code_paths = project.run_git("ls-tree", "-r", "--name-only", state.tasks["implement"].outputs["code"]["./"][-40:])
    assert code_paths.split() == ["README.md", "src/main.py"]
    assert project.verify_run() == []


def test_later_commands_use_stored_fixtures_and_only_print_posts(project):
    project.write_spec(REPLY_SPEC)
    project.write_files({"fixtures/reply.md": "a\nb\nc\n", "fixtures/summary.md": "Summary\n", "docs/index.md": ""})
    project.run_cli("run", "flow", "--id", "r1", "--fixtures", "fixtures")
    shutil.rmtree(project.root / "fixtures")
    project.run_git("gc", "-q", "--prune=now")
    project.commit_files({"reply.md": "a\nb\nedited\n"}, branch="zoo/r1/gate/draft")
    project.send_command("reject", text="Again.")
    assert project.read_file("reply.md", "zoo/r1/gate/draft") == "a\nb\nedited\n"
    assert "fixtures from fixtures" in project.run_cli("approve", "r1", cwd=project.root / "docs").stdout
    assert project.read_file("summary.md") == "Summary\n"
    assert [post["outcome"] for post in project.get_status_report()["posts"]] == ["printed"]


def test_approved_fixtures_are_not_merged_automatically(project):
    spec = """
    deliver: merge
    artifacts: {reply: reply.md}
    roles: {writer: agent}
    gates: {review: {}}
    stages: {draft: {role: writer, prompt: Reply., outputs: [reply], gate: review}}
    """
    run_with_fixtures(project, spec, {"reply.md": "a\n"})
    assert project.send_command("approve").delivery.state == "open"
    assert project.read_file("reply.md", "main") is None


@pytest.mark.parametrize(
    ("outline_fixtures", "expected_reason"),
    [({}, "fixtures/outline.json; add it"), ({"outline.json": json.dumps({})}, "array")],
    ids=["missing", "invalid"],
)
def test_unusable_fixture_fails_task_without_retry(project, outline_fixtures, expected_reason):
    task = run_with_fixtures(project, BOOK_SPEC, {"src/main.py": "pass\n"} | outline_fixtures).tasks["plan"]
    assert (task.status, task.failed_attempt_count) == ("failed", 0)
    assert expected_reason in task.reason


@pytest.mark.parametrize(
    ("fixtures", "options", "expected_message"),
    [
        ({"reply.md": "a"}, {"forge": "github"}, "Remove --forge github"),
        ({"_tasks/drafts/reply.md": "a"}, {}, "did you mean 'draft'"),
        ({"_tasks/draft@0/reply.md": "a"}, {}, "invalid name"),
        ({}, {}, "Cannot read the fixtures"),
    ],
)
def test_invalid_fixtures_create_no_run(project, fixtures, options, expected_message):
    with pytest.raises(Refused, match=expected_message):
        run_with_fixtures(project, REPLY_SPEC, fixtures, **options)
    assert "zoo/" not in project.dump_refs()
