"""Tests for the background work of `zoo serve`: syncs, triggers, stalls, read timeouts and token renewal."""

import asyncio
import os
import socket
import threading
import time
from datetime import UTC, datetime
from functools import partial

import pytest
import uvicorn
from starlette.responses import PlainTextResponse

from gitflow_zoo.api import Zoo
from gitflow_zoo.automation.missed_commands import find_runs_with_missed_commands
from gitflow_zoo.automation.trigger_runner import TriggerRunner
from gitflow_zoo.core import events as ev
from gitflow_zoo.errors import Refused, ZooError
from gitflow_zoo.forge.github import app_auth
from gitflow_zoo.server import http_server
from gitflow_zoo.server.run_snapshot import build_run_snapshot
from gitflow_zoo.server.sync_queue import SyncQueue
from gitflow_zoo.views import terminal
from gitflow_zoo.views.event_log import format_log_entry
from tests.fakes.github import event_payloads
from tests.support.project import wait_until
from tests.support.server_process import ServerProcess, make_pull_closed_payload, read_events_until, set_github_origin

SPEC = """
artifacts: {draft: draft.md}
gates: {review: {}}
stages:
  write: {run: echo "$ZOO_ROUND" > "$ZOO_OUTPUT_DRAFT", outputs: [draft], gate: review}
  ship: {run: echo ship >> "$HOME/trace"; sleep 600, depends_on: [write], idempotent: true}
"""
TRIGGERED_SPEC_TEMPLATE = 'triggers: {%s}\nstages: {note: {run: echo %s >> "$HOME/trace"}}'


@pytest.fixture
def fake_github(fake_github, project):
    set_github_origin(project, fake_github)
    return fake_github


def test_server_catches_up_coalesces_webhook_burst_and_stops_cleanly(project, fake_github):
    project.run_spec(SPEC, github=True)
    fake_github.alice.request_changes(fake_github.get_pull("zoo/r1/gate/write"), "Again.")
    with ServerProcess(project) as server:
        wait_until(lambda: fake_github.read_file("zoo/r1/gate/write", "draft.md") == "2\n")
        fake_github.alice.merge(fake_github.get_pull("zoo/r1/gate/write"))
        foreign_payload = make_pull_closed_payload("r1") | {"repository": {"full_name": "acme/other"}}
        assert "another" in server.post_webhook(foreign_payload)
        for _ in range(20):
            server.post_webhook(make_pull_closed_payload("r1"))
        assert read_events_until(server.open_event_stream(), "approved")[-1]["by"] == "alice"
        wait_until(lambda: project.trace)
    event_types = [type(event) for event in project.read_state().events]
    expected_types = ev.GateRejected, ev.GateApproved, ev.TaskInterrupted
    assert [event_types.count(event_type) for event_type in expected_types] == [1, 1, 1]
    assert project.trace == ["ship"]


def test_triggers_use_specs_from_github_default_branch(project, fake_github):
    specs = {"specs/weekly.yml": ("schedule: '0 6 * * 1'", "weekly"), "specs/asked.yml": ("issue_label: go", "asked")}
    spec_files = {path: TRIGGERED_SPEC_TEMPLATE % template_values for path, template_values in specs.items()}
    fake_github.alice.commit_files("main", spec_files)
    last_check_file, old_timestamp = project.root / ".git/zoo/scheduled-until", time.time() - 30 * 86400
    project.write_files({str(last_check_file): ""})
    os.utime(last_check_file, (old_timestamp, old_timestamp))
    issue = {"number": fake_github.bob.open_issue("Please").number, "title": "Please", "body": None, "user": None}
    issue |= {"html_url": fake_github.web_url, "updated_at": "2027-01-02T10:00:00Z"}
    with ServerProcess(project) as server:
        for login in "mallory", "bob", "bob":
            payload = {"action": "labeled", "label": {"name": "go"}, "issue": issue, "sender": {"login": login}}
            server.post_webhook(payload)
        wait_until(lambda: server.log.count("the run completed") == 2 and "Nothing new is started" in server.log)
    assert sorted(project.trace) == ["asked", "weekly"]
    assert "mallory is a bot or has no push access" in server.log


def test_schedule_fires_at_its_time_in_its_time_zone(project, fake_github):
    schedule = "schedule: {cron: '0 9 * * *', timezone: Australia/Melbourne}"
    fake_github.alice.commit_files("main", {"specs/daily.yml": TRIGGERED_SPEC_TEMPLATE % (schedule, "daily")})
    with project.open_zoo() as zoo:
        runner = TriggerRunner(zoo, partial(Zoo, environ=zoo.environ), print)
        runner.refresh_checkout()
        # Daylight saving time ends there on 4 April, which moves 09:00 from 22:00 to 23:00 UTC.
        times = [datetime(2027, 4, 3, hour, tzinfo=UTC) for hour in (8, 9, 22, 23)]
        assert list(map(runner.fire_schedule_triggers, times)) == [[], [], [], ["daily-scheduled-20270403-2300"]]


def test_each_kind_of_webhook_starts_its_run_once(project, fake_github):
    triggers = "push: {branches: topic}, pull_request: {}, issue_opened: {}, command: fix, workflow_failed: tests"
    bob = fake_github.bob
    bob.commit_files("main", {"specs/any.yml": TRIGGERED_SPEC_TEMPLATE % (triggers, "$ZOO_RUN")})
    events = [event_payloads.commit_push_event(bob, "topic", {"a": "a"})]
    pull = bob.open_pull("topic", "main")
    events += [
        event_payloads.build_pull_request_event(bob, pull),
        event_payloads.build_issue_opened_event(bob.open_issue("A bug"), fake_github),
        event_payloads.post_comment_event(bob, pull, "/zoo fix it"),
        event_payloads.build_workflow_run_event(bob, "topic"),
    ]
    with ServerProcess(project) as server:
        for _, payload in events * 2:
            server.post_webhook(payload)
        wait_until(lambda: server.log.count("the run completed") == server.log.count("Nothing new is") == 5, 90)
    assert sorted(run_id.split("-")[1] for run_id in project.trace) == ["comment", "failure", "opened", "pull", "push"]


def test_rerun_command_on_ended_run_is_found_until_consumed(project, fake_github):
    for run in "r1", "r2":
        project.run_spec('stages: {note: {run: echo "$ZOO_RUN" >> "$HOME/trace"}}', run=run, github=True)
    fake_github.alice.post_comment(fake_github.issues[0], "/zoo rerun note")
    fake_github.mallory.post_comment(fake_github.issues[1], "/zoo rerun note")
    with ServerProcess(project) as server:
        wait_until(lambda: "the run completed" in server.log)
    assert project.trace == ["r1", "r2", "r1"]
    with project.open_zoo() as zoo:
        assert find_runs_with_missed_commands(zoo, zoo.clock.now()) == []


def test_missing_secret_is_recorded_once_and_shown_in_every_view(project, fake_github):
    project.write_files({"zoo.yml": "agents: {own: {command: 'true', secrets: [KEY], sandbox: process}}"})
    project.write_spec("roles: {w: {kind: agent}}\nstages: {ask: {role: w, prompt: Go.}}")
    with Zoo(project.root, environ=project.build_environ() | {"KEY": "twelve-chars"}) as zoo:
        zoo.start("flow", run="r1", github=True)
    remote_ref_listings = set()
    for _ in range(2):
        with pytest.raises(Refused, match="needs KEY"):
            project.sync_run()
        remote_ref_listings.add(project.run_git("ls-remote", str(fake_github.path)))
    state = project.read_state()
    assert (len(remote_ref_listings), state.status) == (1, "waiting_gate")
    log = "".join(map(format_log_entry, state.events))
    for text in (
        terminal.render_run_status(state, "zoo", False),
        log,
        fake_github.issues[0].body,
        str(build_run_snapshot(state)),
    ):
        assert "ask cannot go on" in text and "needs KEY; export it" in text
    project.environ["KEY"] = "twelve-chars"
    state = project.sync_run()
    assert (state.status, state.stall_reasons) == ("completed", {})


@pytest.mark.parametrize("previous_request", [b"", b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"])
def test_connection_with_stalled_headers_is_closed(monkeypatch, previous_request):
    monkeypatch.setattr(http_server, "REQUEST_READ_TIMEOUT_SECONDS", 0.05)
    config = uvicorn.Config(PlainTextResponse("hello"), log_config=None)

    async def send_partial_headers():
        protocol_factory = partial(http_server.HeaderTimeoutProtocol, config, uvicorn.server.ServerState(), {})
        client_socket, server_socket = socket.socketpair()
        client_socket.sendall(previous_request)
        await asyncio.get_running_loop().connect_accepted_socket(protocol_factory, server_socket)
        reader, writer = await asyncio.open_connection(sock=client_socket)
        if previous_request:
            await reader.readuntil(b"hello")
        writer.write(b"POST /webhook HTTP/1.1\r\n")
        assert await asyncio.wait_for(reader.read(), 30) == b""
        writer.close()

    asyncio.run(send_partial_headers())


def test_enqueues_during_sync_request_poll_and_coalesce_into_one_more_sync():
    sync_started, sync_released, poll_request_flags = threading.Event(), threading.Event(), []

    def sync_run(listener, sync_control):
        sync_started.set()
        sync_released.wait()
        poll_request_flags.append(sync_control.consume_poll_request())

    async def enqueue_burst():
        sync_queue = SyncQueue(sync_run, 4, print)
        sync_queue.enqueue_run("r1")
        await asyncio.to_thread(sync_started.wait)
        for _ in range(100):
            sync_queue.enqueue_run("r1")
        sync_released.set()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    asyncio.run(enqueue_burst())
    assert poll_request_flags == [True, False]


def test_token_that_expires_during_run_is_reloaded(project, fake_github):
    project.write_spec(SPEC)
    fake_github.add_after_hook("POST /repos/acme/site/issues$", fake_github.carol.renew_token)
    with Zoo(project.root, environ=project.build_environ(), token=lambda: fake_github.carol.token) as zoo:
        state = zoo.sync(zoo.start("flow", run="r1", github=True).run)
    assert fake_github.carol.token != project.environ["GITHUB_TOKEN"]
    assert state.forge_links["zoo/r1/gate/write"].number == fake_github.get_pull("zoo/r1/gate/write").number


def test_revoked_app_token_is_renewed_for_api_and_git(project, fake_github, monkeypatch):
    def renew_token(self):
        self._token, self._renew_at = issue_token(), time.time() + 3600

    monkeypatch.setattr(app_auth, "_load_app_auth", lambda *_: None)
    monkeypatch.setattr(app_auth.AppTokenSource, "_renew_token", renew_token)
    issue_token = fake_github.carol.renew_token
    token_source = app_auth.AppTokenSource(None, {app_auth.APP_ID_VARIABLE: "12", app_auth.APP_KEY_VARIABLE: "key"})
    with Zoo(project.root, environ=project.build_environ(), token=token_source) as zoo:
        for send_request in (
            lambda: zoo.forge_provider.client.get(""),
            lambda: zoo.fetch_branches("main", required=True),
        ):
            revoked_token = token_source()
            fake_github.carol.renew_token()
            send_request()
            assert revoked_token != token_source() == fake_github.carol.token
        # From here on, renewal returns a token that GitHub rejects, as it does for a suspended App.
        issue_token = "suspended".lower
        fake_github.carol.renew_token()
        with pytest.raises(ZooError, match="Check that the App is installed"):
            zoo.forge_provider.client.get("")
