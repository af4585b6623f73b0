"""The capability `forge_read` in whole runs, in `zoo.yml` and in the generated workflows."""

import json
import threading

import pytest
import yaml

from gitflow_zoo.errors import Refused, ZooError
from gitflow_zoo.scaffold.action_source import ActionSource
from gitflow_zoo.scaffold.workflow_files import WORKFLOWS_DIRECTORY, write_workflow_files
from tests.fakes.messages_api import (
    extract_request_text,
    get_tool_names,
    make_model_response,
    make_tool_call,
    make_write_call,
)
from tests.support.agent_specs import build_agent_spec, configure_agent

READER_ROLE = {"kind": "agent", "capabilities": ["file_read", "file_write", "web_search", "forge_read"]}
READ_ISSUE = make_model_response(make_tool_call("read_issue", number=1))
WRITE_DRAFT = make_model_response(make_write_call("draft", "text\n"))


def build_reader_spec(**stage_overrides):
    return build_agent_spec(**stage_overrides) | {"roles": {"writer": READER_ROLE}}


def build_approver_spec():
    keys = {"roles": {"writer": "agent", "critic": READER_ROLE}, "gates": {"review": {"approver": "critic"}}}
    return build_agent_spec() | keys


@pytest.mark.parametrize("forge", ["github", "local"])
def test_default_agent_reads_the_forge_of_origin_and_never_sees_the_token(
    github_project, fake_github, fake_model, forge
):
    fake_github.bob.open_issue("Crash", f"It printed {fake_github.alice.token}.")
    github_project.forge, fake_model.script = forge, [READ_ISSUE, WRITE_DRAFT]
    state = github_project.run_spec(build_reader_spec())
    assert state.status == "waiting_gate" and state.workflow.stages["write"].idempotent
    assert "> It printed ***." in extract_request_text(fake_model.requests[1]["messages"][-1])
    assert fake_github.alice.token not in json.dumps(fake_model.requests)
    transcript = github_project.run_cli("transcript", "r1", "write").stdout
    assert "read_issue" in transcript and "It printed" not in transcript


def test_only_the_agent_that_requires_it_gets_the_tools(github_project, fake_model):
    fake_model.script = [WRITE_DRAFT, make_model_response(make_write_call("verdict", {"decision": "approve"}))]
    github_project.run_spec(build_approver_spec())
    assert ["read_issue" in get_tool_names(request) for request in fake_model.requests] == [False, True]


@pytest.mark.parametrize("spec", [build_reader_spec(), build_approver_spec()])
def test_run_with_no_origin_is_refused_before_any_work(project, fake_model, spec):
    with pytest.raises(Refused, match=r"forge_read needs .* has no remote `origin`"):
        project.run_spec(spec)
    assert fake_model.requests == [] and "zoo/" not in project.run_git("branch", "--list")


def test_run_with_no_token_is_refused_and_a_started_one_resumes_with_a_token(project, fake_github, fake_model):
    project.run_git("remote", "add", "origin", str(fake_github.path))
    project.environ |= fake_github.build_environ() | {"GITHUB_TOKEN": ""}
    with pytest.raises(Refused, match=r"forge_read needs .* no GitHub token"):
        project.run_spec(build_reader_spec())
    project.environ |= fake_github.build_environ()
    with project.open_zoo() as zoo:
        zoo.start("flow", {}, run="r1")
    project.environ["GITHUB_TOKEN"] = ""
    with pytest.raises(Refused, match="no GitHub token"):
        project.sync_run()
    project.environ |= fake_github.build_environ()
    fake_model.script = [WRITE_DRAFT]
    assert project.sync_run().status == "waiting_gate"


def test_stage_that_does_not_require_it_needs_no_forge(project, fake_model):
    fake_model.script = [WRITE_DRAFT]
    assert project.run_spec(build_reader_spec(requires=["file_write"])).status == "waiting_gate"


def test_blocked_request_delays_neither_the_timeout_nor_the_engine(github_project, fake_github, fake_model):
    is_blocked, is_released = threading.Event(), threading.Event()
    # The hook returns before the client's own timeout, which would otherwise end the wait in its place.
    fake_github.add_before_hook(
        "GET /search/issues", lambda: (is_blocked.set(), is_released.wait(20), is_blocked.clear())
    )
    fake_model.script = [WRITE_DRAFT, make_model_response(make_tool_call("list_issues"))]
    # The first run imports the model's SDK, which would otherwise use up the timeout.
    github_project.run_spec(build_reader_spec(), run="r0")
    state = github_project.run_spec(build_reader_spec(timeout="3s"))
    assert is_blocked.is_set() and "timed out" in state.tasks["write"].failure_reason
    is_released.set()


@pytest.mark.parametrize("program_keys", [{"command": "true"}, {"preset": "codex"}])
@pytest.mark.parametrize("capability_keys", [{}, {"capabilities": READER_ROLE["capabilities"]}])
def test_program_cannot_have_the_capability(github_project, program_keys, capability_keys):
    configure_agent(github_project, **program_keys, **capability_keys)
    with pytest.raises(ZooError, match="only the built-in agent has forge_read"):
        github_project.run_spec(build_reader_spec())


@pytest.mark.parametrize(
    ("spec", "expected_jobs"),
    [
        (build_agent_spec(), []),
        (build_approver_spec(), ["start", "sync"]),
        (build_reader_spec(path="d/{{ item }}.md", foreach="[1, 2]", shards=2), ["start", "sync", "shard"]),
    ],
)
def test_only_jobs_that_read_the_forge_get_its_permissions(project, spec, expected_jobs):
    project.write_spec(spec)
    write_workflow_files(project.root, ActionSource("acme/zoo", "v1"), is_source_explicit=False)
    paths = sorted((project.root / WORKFLOWS_DIRECTORY).iterdir())
    jobs = {
        job["name"] if key == "zoo" else key: job["permissions"]
        for path in paths
        for key, job in yaml.safe_load(path.read_text())["jobs"].items()
        if "checks" in job.get("permissions", ())
    }
    assert sorted(jobs) == sorted(expected_jobs)
    for permissions in jobs.values():
        assert permissions["checks"] == "read"
        assert {"actions", "contents", "issues", "pull-requests", "statuses"} <= permissions.keys()
