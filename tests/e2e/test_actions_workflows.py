"""Tests the workflows that `zoo init` generates, by running them with act against `FakeGitHub`."""

import os
import re
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from gitflow_zoo.core.actions_names import DELIVERY_SECRETS
from gitflow_zoo.scaffold.action_source import parse_action_source, resolve_action_source
from gitflow_zoo.scaffold.workflow_files import write_workflow_files
from tests.e2e.act_runner import ZOO_ACTION_REF, ActRunner, commit_all, run_git, snapshot_project
from tests.fakes.github import FakeGitHub, event_payloads
from tests.fakes.github.serializers import serialize_comment, serialize_issue, serialize_pull, serialize_review
from tests.support.processes import UNIQUE_SLEEP_SECONDS, find_sleep_processes
from tests.support.project import wait_until

SPEC = """
triggers: {schedule: "0 6 * * 1", issue_label: write}
params:
  topic: {default: weather}
  loud: {type: boolean, default: false}
artifacts:
  note: "notes/{{ run.id }}.md"
  final: "notes/{{ run.id }}.txt"
roles: {editor: {kind: human}}
gates: {review: {approver: editor, timeout: 1d}}
stages:
  draft:
    outputs: [note]
    gate: review
    secrets: [MAIL_KEY]
    idempotent: true
    run: |
      echo "began $(date +%s.%N), key of ${#MAIL_KEY}, token '${GITHUB_TOKEN-}', python $(command -v python3)"
      if [ "$ZOO_PARAM_TOPIC" = wait ] && mkdir WAITING; then sleep SLEEP_SECONDS; fi
      { echo "$ZOO_PARAM_TOPIC $ZOO_PARAM_LOUD"; cat "$ZOO_REVIEW_NOTES"; jq -r .issue.body "$ZOO_CONTEXT"; } \\
        > "$ZOO_OUTPUT_NOTE"
  finish:
    inputs: [note]
    outputs: [final]
    run: tr a-z A-Z < "$ZOO_INPUT_NOTE" > "$ZOO_OUTPUT_FINAL"
"""
SHARDED_SPEC = """
concurrency: 1
artifacts:
  part: "parts/{{ key }}.txt"
  book: book.txt
roles: {editor: {kind: human}}
gates: {review: {approver: editor}}
stages:
  write:
    foreach: "[1, 2, 3, 4, 5, 6, 7, 8]"
    shards: 4
    idempotent: true
    outputs: [part]
    run: |
      echo "$ZOO_KEY" >> WAITING.trace
      # Item 2 runs long enough for its result to be reported before item 6, in the same shard, blocks until the kill.
      if [ "$ZOO_KEY" = 2 ]; then sleep 11; fi
      if [ "$ZOO_KEY" = 6 ] && mkdir WAITING; then sleep SLEEP_SECONDS; fi
      echo "$ZOO_KEY" > "$ZOO_OUTPUT_PART"
  bind:
    runs_on: [big]
    inputs: [part]
    outputs: [book]
    gate: review
    run: cat $ZOO_INPUT_PART > "$ZOO_OUTPUT_BOOK"
"""
EVENT_SPEC = """
triggers:
  push:
  pull_request:
  issue_opened:
  command: fix
  workflow_failed: tests
  schedule: {cron: 0 9 * * *, timezone: Asia/Tokyo}
stages:
  note:
    run: jq -r '"\\(.event.type) \\(.pull.number)"' "$ZOO_CONTEXT" >> WAITING
"""
SPEC_WORKFLOW = "zoo-notes.yml"


@pytest.fixture(scope="module")
def zoo_source_directory(tmp_path_factory):
    return snapshot_project(tmp_path_factory.mktemp("gitflow-zoo"))


@pytest.fixture(scope="module")
def shared_cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def runner_factory(zoo_source_directory, shared_cache_directory, tmp_path):
    """A function that creates a repository with `spec` and its workflows, and returns an `ActRunner` for it."""

    def create_runner(source=ZOO_ACTION_REF, cache_directory=shared_cache_directory, spec=SPEC):
        github, project_directory = exit_stack.enter_context(FakeGitHub(tmp_path / "github")), tmp_path / "project"
        if source == ".":
            run_git(tmp_path, "clone", "--quiet", zoo_source_directory, project_directory)
        else:
            run_git(tmp_path, "init", "--quiet", "--initial-branch", "main", project_directory)
        (project_directory / "specs").mkdir(exist_ok=True)
        (project_directory / "specs/notes.yml").write_text(
            spec.replace("SLEEP_SECONDS", UNIQUE_SLEEP_SECONDS).replace("WAITING", str(tmp_path / "waiting"))
        )
        commit_all(project_directory, "Add a spec")
        write_workflow_files(project_directory, parse_action_source(source), is_source_explicit=True)
        commit_all(project_directory, "Add the workflows")
        run_git(project_directory, "push", "--quiet", github.path, "main")
        runner = ActRunner(github, tmp_path / "runner", cache_directory, zoo_source_directory)
        runner.secrets = {"MAIL_KEY": "correct-horse", "OTHER_KEY": "battery-staple"}
        return runner

    with ExitStack() as exit_stack:
        yield create_runner


def dispatch_spec_workflow(runner, run_id=None, **inputs):
    event = runner.build_event(runner.github.alice, inputs=inputs)
    return runner.run_workflow(SPEC_WORKFLOW, "workflow_dispatch", event, run_id)


def list_run_ids(github):
    return [branch.split("/")[1] for branch in github.repository.read_branch_heads() if branch.endswith("/ledger")]


def test_dispatched_run_reaches_delivery_after_rejection_and_merge(runner_factory):
    runner = runner_factory()
    github, topic = runner.github, """it's "$(exit 1)" `x` 测验"""
    first_job = dispatch_spec_workflow(runner, 42, topic=topic, loud="true", zoo_run_id="")
    assert "key of 13, token ''" in first_job.log
    assert "tool_cache" not in re.search(r"python (.*)", first_job.log)[1]
    pull = github.get_pull("zoo/notes-42/gate/draft")
    assert github.read_file(pull.branch, "notes/notes-42.md").startswith(f"{topic} true\n")

    branch_heads = github.repository.read_branch_heads()
    dispatch_spec_workflow(runner, 42, topic=topic, loud="true", zoo_run_id="")
    assert (github.repository.read_branch_heads(), len(github.pulls)) == (branch_heads, 1), (
        "the re-run duplicated the run"
    )

    comment = {"path": "notes/notes-42.md", "line": 1, "body": "Mention rain."}
    review = github.bob.request_changes(pull, "Shorter.", [comment])
    review_json = serialize_review(github, review) | {"state": "changes_requested"}
    event_fields = {"review": review_json, "pull_request": serialize_pull(github, pull)}
    runner.run_relay_workflow("pull_request_review", github.bob, action="submitted", **event_fields)
    assert len(runner.run_dispatched_workflows()) == 1
    assert github.pulls == [pull]
    assert re.search(r"(?s)Shorter\..*Mention rain\.", github.read_file(pull.branch, "notes/notes-42.md"))

    github.bob.merge(pull, "squash")
    closed_pull = serialize_pull(github, pull) | {"changed_files": 1}
    relay_jobs = [
        runner.run_relay_workflow("pull_request", github.bob, action="closed", pull_request=closed_pull),
        runner.run_relay_workflow("push", github.bob, ref="refs/heads/zoo/notes-42/main", deleted=False),
    ]
    assert sum(job.has_run for job in relay_jobs + runner.run_dispatched_workflows()) == 2
    delivery = github.pulls[-1]
    assert (delivery.base, delivery.state) == ("main", "open")
    assert "MENTION RAIN." in github.read_file(delivery.branch, "notes/notes-42.txt")


def test_comment_command_is_applied_to_run(runner_factory):
    runner = runner_factory()
    github = runner.github
    dispatch_spec_workflow(runner, zoo_run_id="mine", topic="")
    pull, [issue] = github.get_pull("zoo/mine/gate/draft"), github.issues
    assert github.read_file(pull.branch, "notes/mine.md").startswith("weather false")
    for issue_or_pull, text in (pull, "/zoo reject Add a joke."), (issue, "/zoo cancel"):
        comment_json = serialize_comment(github, github.bob.post_comment(issue_or_pull, text))
        issue_json = serialize_issue(github, issue_or_pull)
        runner.run_relay_workflow("issue_comment", github.bob, action="created", comment=comment_json, issue=issue_json)
        assert len(runner.run_dispatched_workflows()) == 1
    assert "Add a joke." in github.read_file(pull.head, "notes/mine.md")
    assert pull.state == "closed"


def test_schedule_starts_run_and_sweep_recovers_missed_event(runner_factory):
    runner = runner_factory()
    github = runner.github
    schedule_event = runner.build_event(github.alice, schedule="0 6 * * 1")
    runner.run_workflow(SPEC_WORKFLOW, "schedule", schedule_event)
    runner.run_dispatched_workflows()
    [pull] = github.pulls

    runner.run_workflow("zoo-sweep.yml", "schedule", schedule_event)
    assert (github.dispatches, github.settings.workflow_states) == ([], {})
    github.bob.merge(pull)
    runner.run_workflow("zoo-sweep.yml", "schedule", schedule_event)
    assert len(runner.run_dispatched_workflows()) == 1
    assert github.pulls[-1].base == "main"

    runner.run_workflow("zoo-sweep.yml", "schedule", schedule_event)
    assert (github.dispatches, github.settings.workflow_states) == ([], {"zoo-sweep.yml": "disabled_manually"})
    dispatch_spec_workflow(runner)
    assert github.settings.workflow_states == {"zoo-sweep.yml": "active"}


def test_installer_setup_and_stages_do_not_receive_delivery_secrets(runner_factory, zoo_source_directory, tmp_path):
    """The installer is observed through a copy of the Action whose install.sh also records its environment."""
    record_environ = f"env >> {tmp_path}/environ"
    spec = f"stages: {{draft: {{run: '{record_environ}-stage', sandbox: none}}}}"
    runner = runner_factory(spec=spec)
    runner.github.alice.commit_files("main", {"zoo.yml": f"setup: '{record_environ}-setup'"})
    runner.zoo_source_directory = shutil.copytree(zoo_source_directory, tmp_path / "action", symlinks=True)
    installer = runner.zoo_source_directory / ".github/actions/zoo/install.sh"
    installer.write_text(installer.read_text().replace("set -euo", f"{record_environ}-installer\nset -euo"))
    runner.secrets = {name: f"private-{name}" for name in DELIVERY_SECRETS}
    dispatch_spec_workflow(runner)
    for process_name in "installer", "setup", "stage":
        recorded_environ = (tmp_path / f"environ-{process_name}").read_text()
        assert ("PATH=" in recorded_environ, "private-" in recorded_environ) == (True, False), process_name


def test_issue_label_starts_exactly_one_run(runner_factory):
    runner = runner_factory()
    github = runner.github
    issue = serialize_issue(github, github.mallory.open_issue("Write", "About owls.", ["write"]))

    def add_label(name):
        event = runner.build_event(github.bob, action="labeled", label={"name": name}, issue=issue)
        return runner.run_workflow(SPEC_WORKFLOW, "issues", event)

    assert not add_label("bug").has_run
    add_label("write")
    add_label("write")
    runner.run_dispatched_workflows()
    [run_id], [pull] = list_run_ids(github), github.pulls
    assert "About owls." in github.read_file(pull.branch, f"notes/{run_id}.md")


def test_each_event_starts_run_with_spec_of_default_branch_and_others_start_no_job(runner_factory, tmp_path):
    runner = runner_factory(spec=EVENT_SPEC)
    github, bob, mallory = runner.github, runner.github.bob, runner.github.mallory
    push_event = event_payloads.commit_push_event(bob, "topic", {"specs/notes.yml": "invalid: ["})
    pull, outsider_issue = bob.open_pull("topic", "main"), mallory.open_issue("A bug")
    bob.commit_files("other", {"a": "a"}, start_branch="main")
    outsider_pull = mallory.open_pull("other", "main")
    for event in (
        event_payloads.build_issue_opened_event(outsider_issue, github),
        event_payloads.build_issue_opened_event(bob.open_issue("A run", "<!-- zoo:run r1 -->"), github),
        event_payloads.post_comment_event(mallory, pull, "/zoo fix it"),
        event_payloads.post_comment_event(bob, pull, "/zoo approve"),
        event_payloads.build_pull_request_event(bob, bob.open_pull("topic", "main", fork=True)),
        event_payloads.build_pull_request_event(mallory, outsider_pull),
        event_payloads.build_workflow_run_event(bob, "topic", conclusion="success"),
        event_payloads.build_workflow_run_event(bob, "topic", head_repository={"full_name": "mallory/site"}),
    ):
        assert not runner.run_workflow(SPEC_WORKFLOW, *event).has_run, event
    for event in (
        push_event,
        event_payloads.build_pull_request_event(bob, pull),
        event_payloads.build_issue_opened_event(bob.open_issue("A bug"), github),
        event_payloads.post_comment_event(bob, pull, "/zoo fix it"),
        event_payloads.build_workflow_run_event(bob, "topic"),
    ):
        runner.run_workflow(SPEC_WORKFLOW, *event)
    runner.run_dispatched_workflows()
    expected_lines = ["push null", "pull_request 1", "issue_opened null", "command 1", "workflow_failed 1"]
    assert (tmp_path / "waiting").read_text().splitlines() == expected_lines


@pytest.mark.parametrize("source_kind", ["git URL", "local checkout"])
def test_zoo_installs_from_git_url_or_local_checkout(runner_factory, zoo_source_directory, tmp_path, source_kind):
    source = str(resolve_action_source(str(zoo_source_directory), tmp_path)) if source_kind == "git URL" else "."
    runner = runner_factory(source)
    dispatch_spec_workflow(runner, zoo_run_id="r1")
    assert runner.github.get_pull("zoo/r1/gate/draft").state == "open"


def test_cancelled_job_stops_task_and_next_job_resumes_run(runner_factory):
    runner = runner_factory()
    github = runner.github
    event = runner.build_event(github.alice, inputs={"topic": "wait", "zoo_run_id": "r1"})
    with runner.start_workflow(SPEC_WORKFLOW, "workflow_dispatch", event) as act_process:
        while not find_sleep_processes():
            assert act_process.poll() is None, act_process.stdout.read()
            time.sleep(0.1)
        [task_process] = find_sleep_processes()
        # GitHub's runner signals only the process that it started for the step.
        step_process = next(parent for parent in task_process.parents() if parent.ppid() == act_process.pid)
        os.kill(step_process.pid, signal.SIGINT)
        log = act_process.communicate(timeout=60)[0]
    assert "Interrupted" in log
    assert not task_process.is_running()
    resume_event = runner.build_event(github.alice, inputs={"run": "r1"})
    runner.run_workflow("zoo-engine.yml", "workflow_dispatch", resume_event)
    assert github.get_pull("zoo/r1/gate/draft").state == "open"


def test_killed_shard_retries_only_its_unfinished_task(runner_factory, tmp_path):
    runner = runner_factory(spec=SHARDED_SPEC)
    github = runner.github
    dispatch_spec_workflow(runner, zoo_run_id="r1")
    event = runner.build_event(github.bot, inputs=github.dispatches.pop()["inputs"])
    with ThreadPoolExecutor() as executor:
        engine_future = executor.submit(runner.run_workflow, "zoo-engine.yml", "workflow_dispatch", event, check=False)
        wait_until(lambda: engine_future.done() or find_sleep_processes(), 120)
        assert not engine_future.done(), engine_future.result().log
        log_arguments = ["log", "--format=%s", "--branches=zoo/r1/shard/*"]
        wait_until(lambda: "write/2 finished" in github.repository.run_git(*log_arguments))
        [task_process] = find_sleep_processes()
        shard_process = next(parent for parent in task_process.parents() if "action" in parent.cmdline())
        shard_process.kill()
        log = engine_future.result().log
    assert (log.count("Job succeeded"), log.count("Job failed")) == (1 + 3, 1), log

    retry_job, bind_job, final_job = runner.run_dispatched_workflows()
    assert [job.log.count("Job succeeded") for job in (retry_job, bind_job, final_job)] == [2, 2, 1]
    assert sorted((tmp_path / "waiting.trace").read_text().split()) == list("123456678")
    assert github.read_file(github.get_pull("zoo/r1/gate/bind").branch, "book.txt").split() == list("12345678")
    assert not [branch for branch in github.repository.read_branch_heads() if "/shard/" in branch]


def test_runner_with_persistent_tool_cache_installs_once(runner_factory, tmp_path):
    """With `pytest -s`, this prints the time from a job's start to its first task."""
    runner = runner_factory(cache_directory=tmp_path / "cache")
    install_mtimes = []
    for cache_state in "cold", "warm", "warm", "warm":
        job = dispatch_spec_workflow(runner)
        print(f"{cache_state}: {float(re.search(r'began ([0-9.]+)', job.log)[1]) - job.start_time:.2f} s")
        marker_paths = tmp_path.glob("cache/act/tool_cache/gitflow-zoo/*/complete")
        install_mtimes += [path.stat().st_mtime_ns for path in marker_paths]
    assert install_mtimes == install_mtimes[:1] * 4
