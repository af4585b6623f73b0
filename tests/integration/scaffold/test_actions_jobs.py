"""Tests `zoo action` and the schedule and label triggers. tests/e2e runs the same jobs under act."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from gitflow_zoo.api import Zoo
from gitflow_zoo.automation import actions_job, run_series, triggers
from gitflow_zoo.clock import SYSTEM_CLOCK
from tests.fakes.github.serializers import serialize_issue, serialize_user

TRIGGERS_AND_PARAMS_YAML = 'triggers: {schedule: "0 6 * * 1", issue_label: Write}\nparams: {topic: {default: weather}}'
SCHEDULED_TIME = datetime(2027, 1, 4, 6, tzinfo=UTC)


@pytest.fixture
def job_runner(project, fake_github, tmp_path, monkeypatch):
    """A function that runs `zoo action` as a job for the given event, and returns its output."""
    project.write_spec(extra_yaml=TRIGGERS_AND_PARAMS_YAML)
    spec_path = project.path / "specs/notes.yml"
    spec_path.write_text(spec_path.read_text().replace("approver: editor", "approver: editor, timeout: 1d"))
    project.write_file(".github/workflows/zoo-engine.yml", "")
    project.commit_all()
    project.run_git("push", "--quiet", "origin", "main")
    actions_environ = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_EVENT_PATH": str(tmp_path / "event"),
        "GITHUB_RUN_ATTEMPT": "1",
    }
    for name, value in (fake_github.build_environ() | actions_environ).items():
        monkeypatch.setenv(name, value)

    def run_job(*arguments, event_name="workflow_dispatch", expected_exit_code=0, **payload):
        monkeypatch.setenv("GITHUB_EVENT_NAME", event_name)
        (tmp_path / "event").write_text(json.dumps({"sender": serialize_user(fake_github, "alice"), **payload}))
        return project.run_cli("action", *arguments, expected_exit_code=expected_exit_code)

    return run_job


def pop_dispatched_run_ids(fake_github):
    """Return the run ids of the recorded workflow dispatches, and clear the record."""
    run_ids = [dispatch["inputs"]["run"] for dispatch in fake_github.dispatches]
    fake_github.dispatches.clear()
    return run_ids


def test_existing_run_id_is_rejected_unless_job_is_rerun(job_runner, fake_github, monkeypatch):
    form_options = ("--spec=notes", "--run=r1")
    assert "colour" in job_runner(*form_options, inputs={"colour": "red"}, expected_exit_code=2)
    job_runner(*form_options, inputs={"zoo_run_id": "r1", "topic": "owls"})
    output = job_runner(*form_options, inputs={"zoo_run_id": "r1", "topic": "cats"}, expected_exit_code=2)
    assert "There is a run r1 already" in output
    monkeypatch.setenv("GITHUB_RUN_ATTEMPT", "2")
    job_runner(*form_options, inputs={"zoo_run_id": "r1", "topic": "owls"})
    [pull] = fake_github.pulls
    assert fake_github.read_file(pull.branch, "note.md") == "owls\n"
    assert pop_dispatched_run_ids(fake_github) == []


def test_job_at_time_limit_dispatches_new_job(job_runner, fake_github, monkeypatch):
    monkeypatch.setattr(actions_job, "JOB_TIME_LIMIT_SECONDS", 0)
    monkeypatch.setattr(actions_job, "JOB_OVERHEAD_SECONDS", 0)
    job_runner("--spec=notes", "--run=r1")
    assert (fake_github.pulls, pop_dispatched_run_ids(fake_github)) == ([], ["r1"])


def test_sweep_dispatches_run_only_for_timeout_or_missed_signal(job_runner, fake_github, monkeypatch):
    job_runner("--spec=notes", "--run=r1")
    fake_github.mallory.request_changes(fake_github.pulls[0], "No.")
    job_runner(event_name="schedule")
    assert pop_dispatched_run_ids(fake_github) == []
    with monkeypatch.context() as patch:
        # The job runs through the CLI, which uses the system clock.
        patch.setattr(SYSTEM_CLOCK, "now", lambda: datetime.now(UTC) + timedelta(days=2))
        job_runner(event_name="schedule")
    assert pop_dispatched_run_ids(fake_github) == ["r1"]
    fake_github.bob.request_changes(fake_github.pulls[0], "No.")
    job_runner(event_name="schedule")
    assert pop_dispatched_run_ids(fake_github) == ["r1"]


def test_sweep_dispatches_ended_run_for_missed_command(job_runner, fake_github):
    job_runner("--spec=notes", "--run=r1")
    fake_github.bob.close(fake_github.pulls[0])
    job_runner("--run=r1", expected_exit_code=1)
    fake_github.bob.post_comment(fake_github.pulls[0], "/zoo sync")
    job_runner(event_name="schedule")
    assert pop_dispatched_run_ids(fake_github) == ["r1"]


def test_label_trigger_start_failure_posts_one_comment_with_cause(job_runner, project, fake_github):
    spec_path = project.path / "specs/notes.yml"
    spec_path.write_text(spec_path.read_text().replace("default: weather", "type: string"))
    issue = fake_github.bob.open_issue("Owls")
    payload = {"action": "labeled", "label": {"name": "write"}, "issue": serialize_issue(fake_github, issue)}
    for _ in range(2):
        job_runner("--spec=notes", event_name="issues", expected_exit_code=2, **payload)
    [comment] = issue.comments
    assert "could not be started" in comment.body and "topic" in comment.body


def test_sync_without_agent_task_does_not_import_model_client(job_runner, project, fake_github, monkeypatch):
    spec_path = project.path / "specs/notes.yml"
    spec_text = spec_path.read_text().replace("roles: {", "roles: {tutor: {kind: agent}, ")
    spec_path.write_text(spec_text.replace("stages:", "stages:\n  ask: {role: tutor, inputs: [note], prompt: Hello}"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-test")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", fake_github.url)
    job_runner("--spec=notes", "--run=r1")
    fake_github.bob.request_changes(fake_github.pulls[0], "Again.")
    sync_command = [sys.executable, "-X", "importtime", "-m", "gitflow_zoo", "action", "--run=r1"]
    import_log = subprocess.run(sync_command, capture_output=True, text=True, check=True).stderr
    imported_modules = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert imported_modules & {"github", "anthropic"} == {"github"}


def test_pushed_run_with_local_forge_is_not_synced(job_runner, project, fake_github):
    with Zoo(project.path) as zoo:
        zoo.start("notes", run="mine")
    refs_before = project.run_git("for-each-ref", "refs/heads")
    project.run_git("push", "--quiet", "--all", "origin")
    job_runner("--run=mine")
    job_runner(event_name="schedule")
    assert (project.run_git("for-each-ref", "refs/heads"), pop_dispatched_run_ids(fake_github)) == (refs_before, [])


def test_schedule_trigger_waits_for_previous_run_and_its_delivery(job_runner, project, fake_github):
    with Zoo(project.path) as zoo:

        def fire_schedule(week_offset):
            trigger_time = SCHEDULED_TIME + timedelta(weeks=week_offset)
            event = triggers.build_schedule_event(trigger_time)
            return triggers.TriggerHandler(zoo, zoo.resolve_spec_path("notes"), zoo.load("notes"), event).handle_event()

        first_run_id = fire_schedule(0).run_id
        assert fire_schedule(0).run_id == first_run_id, "a run that was never synced must be dispatched again"
        assert zoo.sync(first_run_id).start_event.trigger == "schedule"
        assert fire_schedule(1) == triggers.TriggerResult(f"Nothing new is started: run {first_run_id} is still open.")
        fake_github.bob.merge(fake_github.pulls[0])
        assert zoo.sync(first_run_id).status == "completed"
        assert fire_schedule(2).run_id is None
        fake_github.bob.merge(fake_github.pulls[1])
        assert fire_schedule(0).run_id is None
        assert fire_schedule(3).run_id == "notes-scheduled-20270125-0600"


def test_label_trigger_starts_one_run_if_sender_has_push_access(job_runner, project, fake_github):
    issue = fake_github.mallory.open_issue("Owls", "As it was.")
    original_issue_payload = serialize_issue(fake_github, issue)
    fake_github.advance_clock(5)
    fake_github.mallory.update_issue(issue, body="Edited afterwards.")

    def add_label(name, sender_login, issue_payload=original_issue_payload):
        sender = serialize_user(fake_github, sender_login)
        payload = {"action": "labeled", "label": {"name": name}, "sender": sender, "issue": issue_payload}
        job_runner("--spec=notes", event_name="issues", **payload)
        return pop_dispatched_run_ids(fake_github)

    assert add_label("write", "mallory") == add_label("bug", "bob") == []
    [run_id] = add_label("write", "bob")
    job_runner(f"--run={run_id}")
    assert add_label("write", "bob") == add_label("write", "bob", serialize_issue(fake_github, issue)) == []
    with Zoo(project.path) as zoo:
        assert [summary.id for summary in zoo.runs()] == [run_id]
        start_event = zoo.read(run_id).start_event
    assert (start_event.by, start_event.issue["author"], start_event.issue["body"]) == ("bob", "mallory", "As it was.")


def test_run_id_prefixes_are_valid_and_unique_for_any_spec_name():
    prefixes = {
        run_series.get_run_id_prefix(spec) for spec in ("测验", "笔记", "a.b", "a-b", "A-b", "x" * 40, "x" * 41)
    }
    assert len(prefixes) == 7
    assert all(prefix.isascii() and prefix.islower() and len(prefix) <= 32 for prefix in prefixes)
