"""Tests for the event stream, artifact route and gate timeouts of `zoo serve`, and for `zoo log --follow`."""

import json

from tests.support.project import wait_until
from tests.support.server_process import ServerProcess, read_events_until

SPEC = """
artifacts: {draft: draft.html}
gates: {review: {}}
stages:
  write: {run: echo "<script>alert(1)</script>" > "$ZOO_OUTPUT_DRAFT", outputs: [draft], gate: review}
  ship: {run: 'echo "said $((6 * 7))"; head -c 3000000 /dev/zero | tr "\\\\0" x | fold', depends_on: [write]}
"""


def test_events_replay_across_restart_and_live_output_is_not_stored(project):
    project.run_spec(SPEC)
    with ServerProcess(project) as server:
        initial_events = read_events_until(server.open_event_stream(), "proposed")
        response = server.send_request("/runs/r1/artifacts/draft")
        assert response.headers["Content-Type"] == "application/json"
        assert json.load(response)["files"][0]["text"] == "<script>alert(1)</script>\n"
    project.send_command("reject", text="Again.")
    with ServerProcess(project) as server:
        resumed_stream = server.open_event_stream(after=initial_events[-1]["seq"])
        live_stream = server.open_event_stream()
        unread_stream = server.open_event_stream()
        state = project.send_command("approve")
        expected_seqs = list(range(1, state.seq + 1))
        resumed_events = read_events_until(resumed_stream, "run_ended")
        assert [event["seq"] for event in initial_events + resumed_events] == expected_seqs
        output_event = next(event for event in live_stream if event.get("event") == "output")
        assert (output_event["data"]["task"], "id" in output_event) == ("ship", False)
        assert [event["seq"] for event in read_events_until(unread_stream, "run_ended")] == expected_seqs
        assert [(run["id"], run["status"]) for run in server.get_json("/runs")] == [("r1", "completed")]
    assert "said 42" not in project.run_git("log", "--all", "-p") + server.log


def test_server_times_out_gate_without_user_action(project):
    with ServerProcess(project) as server:
        project.run_spec(SPEC.replace("review: {}", "review: {timeout: 500ms}"))
        assert read_events_until(server.open_event_stream(), "run_ended")[-1]["status"] == "failed"


def test_log_follow_prints_each_event_once_and_exits_when_run_ends(project):
    project.run_spec(SPEC)
    with project.spawn_cli("log", "r1", "--follow", "--json", "--after", "2") as follow_process:
        lines = [follow_process.stdout.readline()]
        state = project.send_command("deny")
        wait_until(lambda: follow_process.poll() == 0)
        printed_seqs = [json.loads(line)["seq"] for line in [*lines, *follow_process.stdout]]
        assert printed_seqs == list(range(3, state.seq + 1))


def test_utf_16_artifact_is_served_as_decoded_text(project):
    write_stage = {"run": r"printf '\377\376h\000\351\000' > a.txt", "outputs": ["a"]}
    project.run_spec({"artifacts": {"a": "a.txt"}, "stages": {"write": write_stage}})
    with ServerProcess(project) as server:
        (file,) = server.get_json("/runs/r1/artifacts/a")["files"]
        assert file.items() >= {"path": "a.txt", "size": 6, "text": "hé", "cut": False}.items()


def test_legacy_encoding_is_decoded_and_binary_file_has_no_text(project):
    command = r"printf 'M\374ller;12 \200\nGr\366\337e' > out/a.csv; printf '\0\1\2' > out/b"
    project.run_spec({"artifacts": {"a": "out/"}, "stages": {"write": {"run": command, "outputs": ["a"]}}})
    with ServerProcess(project) as server:
        files = server.get_json("/runs/r1/artifacts/a")["files"]
        assert [file["text"] for file in files] == ["Müller;12 €\nGröße", None]
