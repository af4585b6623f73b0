"""Tests stages with `shards` or `runs_on`, running each job in this process. tests/e2e runs the jobs under act."""

import json
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from gitflow_zoo.automation.actions_job import ActionsJob
from gitflow_zoo.core import events as ev
from gitflow_zoo.core.rules.shard_assignment import (
    MAX_SHARD_LOSS_COUNT,
    compute_shard_budget,
    count_shard_losses,
    get_shard_branch,
)
from gitflow_zoo.core.values import Usage
from gitflow_zoo.engine.sharding import cancellation
from gitflow_zoo.errors import Refused
from gitflow_zoo.forge.hosted.forge import HostedForge
from tests.fakes.actions_runner import filter_job_outputs
from tests.fakes.github import FakeGitHub
from tests.fakes.messages_api import FakeMessagesAPI, make_model_response, make_tool_call, make_write_call
from tests.support.actions_project import ActionsProject
from tests.support.project import get_task_statuses

WRITE_PART_SCRIPT = (
    'echo "$ZOO_KEY" >> "$HOME/trace"; { echo "$ZOO_KEY"; cat "$ZOO_REVIEW_NOTES"; } > "$ZOO_OUTPUT_PART"'
)


def build_sharded_spec(item_keys="abcd", path="parts/{{ key }}.md", **stage_overrides):
    """Return a spec with one sharded `foreach` stage. An override of None removes that key from the stage."""
    stage = {
        "run": WRITE_PART_SCRIPT,
        "foreach": str(list(item_keys)),
        "shards": 2,
        "outputs": ["part"],
        "checkout": False,
    }
    stage |= stage_overrides
    return {
        "deliver": "none",
        "artifacts": {"part": path},
        "stages": {"write": {key: value for key, value in stage.items() if value is not None}},
    }


def add_per_item_gate(spec):
    spec["stages"]["write"]["gate"] = "review"
    return spec | {
        "roles": {"editor": {"kind": "human"}},
        "gates": {"review": {"approver": "editor", "per_item": True}},
    }


@pytest.fixture
def project(tmp_path):
    with FakeGitHub(tmp_path / "github") as fake_github:
        fake_github.client_clock.on_sleep = fake_github.advance_clock
        yield ActionsProject(tmp_path, fake_github)


@pytest.mark.parametrize("indent", [0, 2])
def test_multi_line_json_secret_does_not_drop_matrix_output(project, indent):
    labels = ["self-hosted", 'it\'s "{big}" \\ [显卡]']
    secret = {"scopes": ["write"], "runners": [labels, labels[:1], [], {}, {"ports": [22]}], "flags": [None], "a": [""]}
    project.secret_values = [json.dumps(secret, indent=indent), '[\n"a"\n,\n"b"\n]']
    spec = build_sharded_spec("a", runs_on=labels)
    spec["stages"]["other"] = {"run": "true", "foreach": "[1]", "shards": 2}
    matrix = project.start_run(spec)
    assert {job["stage"]: job["labels"] for job in matrix} == {"write": labels, "other": None}
    assert json.loads(project.outputs["shards"]) == matrix, "workflows of earlier releases read this output"
    assert "shards" not in filter_job_outputs(project.outputs, project.secret_values)


def test_results_of_shards_are_cached(project):
    project.run_matrix_and_engine_jobs(project.start_run(build_sharded_spec("ab", cache=True)))
    assert (project.run_spec(run="r2").status, sorted(project.trace)) == ("completed", ["a", "b"])


def test_shards_execute_tasks_and_only_rejected_item_is_redispatched(project):
    fake_github = project.github
    matrix = project.start_run(add_per_item_gate(build_sharded_spec("abc", runs_on=["self-hosted", "gpu"])))
    assert [(job["stage"], job["labels"]) for job in matrix] == [("write", ["self-hosted", "gpu"])] * 2
    assert project.trace == []
    project.run_shard_job(matrix[0])
    assert "already" in project.run_shard_job(matrix[0])
    assert project.run_matrix_and_engine_jobs(matrix[1:]) == []
    assert (sorted(project.trace), len(fake_github.pulls)) == (["a", "b", "c"], 3)
    assert not [branch for branch in fake_github.repository.read_branch_heads() if "/shard/" in branch]
    assert "already" in project.run_shard_job(matrix[0])

    fake_github.bob.request_changes(fake_github.get_pull("zoo/r1/gate/write/b"), "Louder.")
    [rework_job] = project.run_engine_job()
    assert project.run_matrix_and_engine_jobs([rework_job]) == []
    assert "Louder." in fake_github.read_file("zoo/r1/gate/write/b", "parts/b.md")
    reworked_task = project.state.tasks["write/b"]
    assert (project.trace[3:], reworked_task.round, project.verify_run()) == (["b"], 2, [])


def test_shard_reads_files_of_its_items_and_may_fail_one(project):
    project.commit_files({"good.txt": "text\n", "empty.txt": ""})
    project.run_git("pull", "-q", "--rebase", "origin", "main")
    project.run_git("push", "-q", "origin", "main")
    spec = build_sharded_spec(
        foreach="files('*.txt')", run='grep . "$ZOO_ITEM" >"$ZOO_OUTPUT_PART"', allow_failure=True
    )
    assert project.run_matrix_and_engine_jobs(project.start_run(spec)) == []
    assert (project.state.status, project.state.tasks["write/empty.txt"].status) == ("completed", "failed")
    assert project.read_file("parts/good.txt.md") == "text\n"


def test_retries_and_timeouts_stay_in_shard_and_loop_round_uses_new_shard(project):
    script = f"""{WRITE_PART_SCRIPT}
    case $ZOO_KEY$ZOO_ROUND in a1) mkdir "$HOME/tried" && sleep 60 ;; b1) echo not yet; exit 1 ;; esac; true"""
    spec = build_sharded_spec(
        "ab", run=script, shards=None, runs_on="big", retries=1, backoff="1ms", timeout="400ms", loop={"max": 2}
    )
    second_matrix = project.run_matrix_and_engine_jobs(project.start_run(spec))
    assert project.run_matrix_and_engine_jobs(second_matrix) == []
    assert (project.state.status, sorted(project.trace)) == ("completed", ["a", "a", "b", "b"])
    assert [event.task for event in project.get_events(ev.TaskFailed)] == ["write/a"]
    assert "not yet" in project.github.read_file("zoo/r1/main", "parts/b.md")


def test_only_lost_shard_is_redispatched_up_to_loss_limit(project):
    first_job, _ = project.start_run(build_sharded_spec("ab", idempotent=True))
    matrix = project.run_matrix_and_engine_jobs([first_job])
    for _ in range(MAX_SHARD_LOSS_COUNT - 1):
        assert len(matrix) == 1
        matrix = project.run_engine_job()
    assert (matrix, project.trace) == ([], ["a"])
    assert get_task_statuses(project.state) == {"write": "failed", "write/a": "done", "write/b": "failed"}


def test_killed_shard_leaves_only_started_task_in_doubt(project):
    script = f'{WRITE_PART_SCRIPT}; if [ $ZOO_KEY = b ]; then kill -9 "$(cat "$HOME/pid")"; sleep 60; fi'
    [job] = project.start_run(
        build_sharded_spec("abc", run=script, shards=None, runs_on="big", sandbox="none") | {"concurrency": 1}
    )
    with project.spawn_cli("action", "--run=r1", f"--shard={job['shard']}") as process:
        (project.home / "pid").write_text(str(process.pid))
        assert process.wait(30) == -9
    assert project.run_matrix_and_engine_jobs(project.run_engine_job()) == []
    statuses = get_task_statuses(project.state)
    assert [statuses[f"write/{key}"] for key in "abc"] == ["done", "in_doubt", "done"]
    assert project.trace == ["a", "b", "c"]


def test_once_task_is_in_doubt_if_shard_report_is_missing_or_unreadable(project):
    first_job, _ = project.start_run(build_sharded_spec("ab", once=True))
    project.github.repository.run_git("branch", get_shard_branch("r1", first_job["shard"]), "main")
    with project.open_zoo() as zoo:
        assert list(ActionsJob(zoo, project.build_environ()).sweep_runs()) == ["r1"]
    assert project.run_engine_job() == []
    statuses = get_task_statuses(project.state)
    assert [statuses[f"write/{key}"] for key in "ab"] == ["in_doubt"] * 2


def test_setup_failure_fails_tasks_and_job_rerun_redispatches_engine(project):
    project.write_files({"zoo.yml": "setup: exit 3"})
    [job] = project.start_run(build_sharded_spec("a"))
    project.environ["GITHUB_RUN_ATTEMPT"] = "2"
    project.run_shard_job(job)
    assert len(project.github.dispatches) == 2
    assert (project.run_engine_job(), project.trace) == ([], [])
    assert "`setup` of zoo.yml failed" in project.state.tasks["write/a"].reason


def test_forged_report_bypasses_no_gate_or_validation(project):
    spec = add_per_item_gate(build_sharded_spec("abcdef", path="parts/{{ key }}.json", idempotent=True))
    first_job, _ = project.start_run(spec)

    def build_forged_events(trees):
        def build_finished_event(key, entry, **extra_entries):
            entries = {f"parts/{key}.json": entry, **extra_entries}
            return ev.TaskFinished(task=f"write/{key}", round=1, outputs={"part": entries})

        finished_event = build_finished_event("a", trees.write_blob(b"{}"), **{"README.md": trees.write_blob(b"Mine.")})
        return [
            finished_event,
            ev.TaskAccepted(task="write/a"),
            ev.GateApproved(gate="write/a", method="merge", outputs={"write/a": finished_event.outputs}, inputs={}),
            build_finished_event("b", trees.write_blob(b"{}")),
            build_finished_event("c", trees.write_blob(b"{")),
            build_finished_event("e", trees.write_blob(b"/etc/passwd", "120000")),
            ev.UsageRecorded(task="write/a", round=1, usage=Usage(usd=-5)),
        ]

    project.push_forged_report(first_job, build_forged_events)
    project.run_engine_job()
    statuses = get_task_statuses(project.state)
    assert [statuses[f"write/{key}"] for key in "abce"] == ["waiting", "running", "failed", "failed"]
    assert (project.state.usage, project.get_events(ev.GateApproved)) == (Usage(), [])
    assert project.github.read_file("zoo/r1/main", "parts/a.json") is None
    assert project.github.read_file("zoo/r1/gate/write/a", "README.md") == "A project.\n"


def test_cancel_read_by_one_shard_stops_other_shard_without_api_requests(project, monkeypatch):
    fake_github = project.github
    monkeypatch.setattr(cancellation, "SHARD_POLL_INTERVAL_SECONDS", 0.02)
    spec = build_sharded_spec("ab", run='echo "$ZOO_KEY" >> "$HOME/trace"; sleep 60')
    first_job, second_job = project.start_run(spec)
    original_read_signals = HostedForge.read_signals

    def post_cancel_after_first_task(forge, state):
        if project.trace and not fake_github.issues[0].comments:
            fake_github.bob.post_comment(fake_github.issues[0], "/zoo cancel")
        return original_read_signals(forge, state)

    monkeypatch.setattr(HostedForge, "read_signals", post_cancel_after_first_task)
    monkeypatch.setattr(HostedForge, "poll_interval_seconds", 0.02)
    project.run_shard_job(first_job)
    fake_github.requests.clear()
    project.run_shard_job(second_job)
    assert (fake_github.requests, project.trace) == ([], ["a"])
    assert (project.run_engine_job(), project.state.status) == ([], "cancelled")


@pytest.mark.parametrize("wall_time_seconds", [0, 10])
def test_shard_started_after_cancel_runs_no_task(project, wall_time_seconds):
    # A whole minute is the start of the first poll slot.
    start_time = datetime.now(UTC).replace(second=0)
    (job,) = project.start_run(build_sharded_spec("a", runs_on="gpu"))
    project.github.bob.post_comment(project.github.issues[0], "/zoo cancel")
    project.clock.now = lambda: start_time + timedelta(seconds=wall_time_seconds)
    assert (project.run_matrix_and_engine_jobs([job]), project.state.status, project.trace) == ([], "cancelled", [])


def test_active_shards_cover_every_cancellation_poll_slot(project, monkeypatch):
    matrix = project.start_run(build_sharded_spec("abcdefgh", shards=8))
    for ended_job in matrix[:3]:
        project.run_shard_job(ended_job)
    for active_job in matrix[3:6]:
        project.push_forged_report(active_job, lambda trees: [])
    polled_slots = []
    monkeypatch.setattr(cancellation, "SHARD_POLL_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(
        HostedForge, "read_signals", lambda *_: polled_slots.append(project.clock.now().timestamp() // 10) or []
    )
    with project.open_zoo() as zoo:
        pollers = [
            cancellation.ShardCancellationPoller(zoo.run_repository.find_run("r1"), job["shard"]) for job in matrix[3:6]
        ]
        for wall_time_seconds in range(0, 40, 5):
            project.clock.now = partial(datetime.fromtimestamp, wall_time_seconds, UTC)
            assert not any(poller.is_cancelled() for poller in pollers)
    assert polled_slots == [0, 1, 2, 3]


def test_shards_split_budget_and_usage_is_recorded_once(project):
    spec = build_sharded_spec("abcde", run=None, role="author", prompt="Write.")
    spec |= {"roles": {"author": {"kind": "agent"}}, "concurrency": 1, "budget": {"usd": 0.000_01}}

    def build_response(request):
        return make_model_response(make_write_call("part", "Text.", summary="Done."))

    with FakeMessagesAPI(build_response) as fake_model:
        project.environ |= fake_model.environ
        matrix = project.start_run(spec)
        shard_budgets = [compute_shard_budget(project.state, job["shard"]).usd for job in matrix]
        assert shard_budgets == pytest.approx([6e-6, 4e-6])
        assert project.run_matrix_and_engine_jobs(matrix) == []
    assert project.state.usage.calls == len(fake_model.requests) == 2
    assert (project.state.status, project.state.is_budget_exhausted) == ("created", True)
    assert count_shard_losses(project.state) == {}


def test_shard_reports_question_draft_and_transcript(project, fake_model):
    spec = build_sharded_spec("ab", run=None, role="author", prompt="Write.") | {"roles": {"author": {"kind": "agent"}}}
    question = make_model_response(make_write_call("part", "Half."), make_tool_call("ask_user", question="More?"))
    fake_model.script = [question, make_model_response(make_write_call("part", "Whole."))]
    project.environ |= fake_model.environ
    assert project.run_matrix_and_engine_jobs(project.start_run(spec)) == []
    task = project.state.tasks["write/a"]
    assert (project.state.status, task.open_question.text) == ("waiting_gate", "More?")
    with project.create_clone(source=project.github.path).open_zoo() as zoo:
        assert [file.read() for file in zoo.files("r1", "part")] == [b"Half.", b"Whole."]
        assert [transcript.task for transcript in zoo.read_transcripts("r1", "write")] == ["write/a", "write/b"]


def test_local_sync_waits_for_shard_leases_then_runs_remaining_tasks(project):
    first_job, _ = project.start_run(build_sharded_spec("ab"))
    project.run_shard_job(first_job)
    project.environ = project.local_environ
    assert (project.sync_run().status, project.trace) == ("running", ["a"])
    project.clock.advance(hours=7)
    assert (project.sync_run().status, project.trace) == ("completed", ["a", "b"])


def test_workflow_without_matrix_runs_sharded_stage_but_rejects_runs_on(project):
    spec = build_sharded_spec("ab")
    spec["stages"]["render"] = {"run": "true", "depends_on": ["write"], "runs_on": "gpu"}
    project.write_spec(spec)
    with project.open_zoo() as zoo:
        zoo.start("flow", run="r1", github=True, by="alice")
    with pytest.raises(Refused, match=r"render has `runs_on`.*zoo init"):
        project.run_engine_job(has_matrix=False)
    assert sorted(project.trace) == ["a", "b"]


def test_matrix_has_at_most_256_jobs(project):
    spec = build_sharded_spec("a", foreach=str(list(range(300))), shards=256)
    spec["stages"]["other"] = {"run": "true", "runs_on": "gpu"}
    assert len(project.start_run(spec)) == 256
