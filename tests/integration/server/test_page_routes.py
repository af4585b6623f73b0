"""Tests for the JSON routes that the live page reads."""

import pytest

from gitflow_zoo.server.markdown_tree import parse_markdown_tree
from tests.support.gated_specs import LETTER_SPEC
from tests.support.project import ProjectDriver, wait_until
from tests.support.server_process import ServerProcess

UPSTREAM_SPEC = """
artifacts: {page: "pages/{{ item }}.md"}
gates: {review: {}}
stages:
  write: {foreach: "['a', 'b']", run: echo "round $ZOO_ROUND" > "$ZOO_OUTPUT_PAGE", outputs: [page]}
  check: {inputs: [page], gate: review}
"""
LARGE_FILES_COMMAND = "for name in a b c d e f; do seq -w 50000 > out/$name; done"


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    return ProjectDriver(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="module")
def server(shared_project):
    shared_project.run_spec(LETTER_SPEC)
    with ServerProcess(shared_project, "--watch-only") as server:
        yield server


def test_updates_omit_a_snapshot_that_the_client_has(server):
    update = server.get_json("/runs/r1/updates")
    assert update["run"] == server.get_json("/runs/r1")
    assert server.get_json(f"/runs/r1/updates?revision={update['revision']}")["run"] is None


def test_invalid_requests_get_an_explanation(server):
    for path, expected_status, expected_text in (
        ("/runs/r1/updates?cursor=-1", 400, "`cursor` must be"),
        ("/runs/r1/task", 400, "`task` is required"),
        ("/runs/r1/task?task=wrote", 409, "Did you mean write?"),
        ("/runs/r1/transcripts?task=write", 409, "has no transcript"),
        ("/runs/other/output?task=write", 404, "no such run"),
        ("/runs/r1/artifacts/other", 409, "has no artifact"),
        ("/runs/r1/artifacts/letter/file?path=README.md", 404, "no such file"),
        ("/stats?since=soon", 409, "is not a duration"),
    ):
        response = server.send_request(path)
        assert (response.status, expected_text in response.read().decode()) == (expected_status, True), path


def test_gate_only_stage_has_the_notes_that_upstream_items_answered(shared_project, server):
    shared_project.run_spec(UPSTREAM_SPEC, run="upstream")
    state = shared_project.send_command("reject", text="Again.", run="upstream")
    wait_until(lambda: server.get_json("/runs/upstream")["seq"] == state.seq)
    details = server.get_json("/runs/upstream/task?task=check")
    (note,) = details["notes"]
    assert (note["text"], [answer["task"] for answer in note["answers"]]) == ("Again.", ["write/a", "write/b"])
    assert details["diff"].count("-round 1\n+round 2") == 2


def test_large_files_are_truncated_and_listed_and_can_be_downloaded(shared_project, server):
    stage = {"run": LARGE_FILES_COMMAND, "outputs": ["files"], "gate": "review"}
    spec = {"artifacts": {"files": "out/"}, "gates": {"review": {}}, "stages": {"write": stage}}
    shared_project.run_spec(spec, run="large")
    shared_project.commit_files({"out/\udcff": "x"}, branch="zoo/large/gate/write")
    files = server.get_json("/runs/large/artifacts/files")["files"]
    assert [(len(file["text"]), file["cut"]) for file in files] == [(200_000, True)] * 5 + [(0, True)] * 2
    assert len(server.send_request("/runs/large/artifacts/files/file?path=out/f").read()) == 300_000
    assert server.send_request("/runs/large/artifacts/files/file?path=out/%5Cxff").read() == b"x"


def test_deeply_nested_markdown_keeps_its_text():
    assert "core" in repr(parse_markdown_tree("*a " * 2000 + "core" + " a*" * 2000))
