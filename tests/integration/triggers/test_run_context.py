"""Tests `--issue` and `--pull`, and how stages see `run.event`, `run.issue` and `run.pull`."""

import pytest

from gitflow_zoo.automation.actions_job import ActionsJob
from gitflow_zoo.git.trees import TreeStore
from tests.fakes.github.event_payloads import build_pull_request_event
from tests.fakes.messages_api import make_model_response, make_tool_call, make_write_call

PULL_SPEC = """
artifacts: {note: note.md}
roles: {reviewer: {kind: agent}}
stages:
  write: {role: reviewer, outputs: [note], prompt: "Review {{ run.pull.title }} for {{ run.event.type }}."}
"""
COMMAND_AGENT_CATALOG = """
agents:
  copy: {command: 'cat > note.md; wc -c < "$ZOO_PULL_DIFF" >> note.md', sandbox: process}
"""
LONG_FILE = "".join(f"line {index}\n" for index in range(400_000))


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ((), "Give it --pull NUMBER"),
        (("--issue", "2"), "needs a pull request"),
        (("--issue", "1"), "Use --pull 1"),
        (("--pull", "1"), "from a fork"),
        (("--pull", "9"), "has no pull request 9"),
        (("--pull", "0"), "--pull"),
    ],
)
def test_run_without_usable_pull_request_is_refused_before_any_work(driver, fake_github, options, expected_error):
    driver.open_pull({"a": "a"}, fork=True)
    fake_github.bob.open_issue("A bug")
    driver.project.write_spec("stages: {note: {run: 'true', when: run.pull.number > 0}}")
    assert expected_error in driver.project.run_cli("run", "flow", *options, expected_exit_code=2).stderr
    assert "ledger" not in driver.project.dump_refs()


def test_issue_option_supplies_issue_and_manual_event(driver, fake_github):
    issue = fake_github.mallory.open_issue("A bug", "It crashes.")
    driver.project.write_spec("""stages: {note: {run: 'cp "$ZOO_CONTEXT" "$HOME/context.json"'}}""")
    driver.project.run_cli("run", "flow", "--issue", str(issue.number))
    context = driver.read_context()
    assert (context["event"]["type"], context["issue"]["author"], context["pull"]) == ("manual", "mallory", None)


def test_local_run_gives_program_agent_excerpt_and_file_of_long_diff(driver):
    project, pull = driver.project, driver.open_pull({"long.txt": LONG_FILE}, title="{{ 7 * 7 }}")
    project.write_spec(PULL_SPEC)
    project.write_files({"zoo.yml": COMMAND_AGENT_CATALOG})
    project.run_cli("run", "flow", "--id", "r1", "--pull", str(pull.number))
    note, state = project.run_git("show", "zoo/r1/main:note.md"), project.read_state()
    assert (state.start_event.forge, state.plan.base) == ("local", pull.head)
    assert all(text in note for text in ("Review {{ 7 * 7 }} for manual.", "+line 0\n", "+line 399999\n", "pull.diff"))
    assert len(note) < 110_000 and int(note.split()[-1]) > len(LONG_FILE)


def test_built_in_agent_reads_omitted_part_of_diff(driver, fake_model):
    project, pull = driver.project, driver.open_pull({"long.txt": LONG_FILE})
    project.environ |= fake_model.build_environ()
    project.write_spec(PULL_SPEC)
    read_call = make_tool_call("read_output", id="pull-diff", containing="line 200000")
    fake_model.script += [
        make_model_response(read_call),
        make_model_response(make_write_call("note", "Fine.", summary="Done")),
    ]
    with project.open_zoo() as zoo:
        assert zoo.sync(zoo.start("flow", pull=pull.number).run).status == "completed"
    first_request, second_request = map(str, fake_model.requests)
    assert "read_output(id=" in first_request.replace("\\", "") and "line 200000" not in first_request
    assert "+line 200000" in second_request


@pytest.mark.parametrize(("field", "is_read"), [("title", False), ("diff", True)])
def test_template_reads_diff_blob_only_if_it_names_it(driver, monkeypatch, field, is_read):
    pull, read_entries, read_content = driver.open_pull({"a": "a"}), [], TreeStore.read_content
    monkeypatch.setattr(TreeStore, "read_content", lambda *args: read_entries.append(args[1]) or read_content(*args))
    driver.project.write_spec({"stages": {"note": {"run": "true", "when": f"run.pull.{field} == ''"}}})
    with driver.project.open_zoo() as zoo:
        state = zoo.sync(zoo.start("flow", pull=pull.number).run)
    assert (state.tasks["note"].status, state.pull.diff in read_entries) == ("skipped", is_read)


def test_rerun_with_new_param_keeps_scripts_of_default_branch(driver, fake_github):
    stages = {"note": {"run": 'sh specs/flow/note.sh >> "$HOME/trace"'}}
    script = {"specs/flow/note.sh": "echo trusted"}
    driver.push_spec({"pull_request": None}, script, stages=stages, params={"topic": {"default": "a"}})
    pull = driver.open_pull({"specs/flow/note.sh": "echo proposed"})
    run_id = driver.run_event(build_pull_request_event(fake_github.bob, pull)).run
    fake_github.bob.post_comment(fake_github.issues[0], "/zoo rerun note -p topic=b")
    driver.sync_run(run_id)
    assert driver.project.trace == ["trusted", "trusted"]


def test_dispatch_passes_pull_request_through_form(driver, fake_github):
    stages = {"note": {"run": "true", "when": "run.pull.number > 0"}}
    driver.push_spec({}, {".github/workflows/zoo-flow.yml": ""}, stages=stages)
    pull = driver.open_pull({"a": "a"})
    driver.project.run_git("pull", "-q", "origin", "main")
    driver.project.run_cli("dispatch", "flow", "--pull", str(pull.number), "--id", "r1")
    payload = {"sender": {"login": "alice"}, "inputs": fake_github.dispatches[-1]["inputs"]}
    with driver.create_checkout(("workflow_dispatch", payload)).open_zoo() as zoo:
        state = ActionsJob(zoo, zoo.environ).start_or_resume_run("flow", "r1")
    assert (state.status, state.plan.base, state.trigger_event.actor) == ("completed", pull.head, "alice")


def test_check_reports_trigger_that_cannot_supply_what_spec_reads(driver):
    driver.project.write_spec(
        "triggers: {push: {}, command: fix}\nstages: {a: {run: 'true', when: run.issue.number > 0}}"
    )
    error = driver.project.run_cli("check", expected_exit_code=2).stderr
    assert "needs an issue" in error and "`push`" in error and "`command`" not in error
