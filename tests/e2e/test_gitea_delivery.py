"""Tests the delivery of a run's result on a real Gitea while its base branch changes."""

import pytest

from tests.e2e.gitea_server import wait_for_gitea
from tests.fakes.messages_api import (
    extract_request_text,
    make_edit_call,
    make_model_response,
    make_report_call,
    make_text_block,
    make_tool_call,
)

RESULT_BRANCH = "zoo/r1/result"
AGENT_SPEC = """
artifacts: {code: ./}
roles:
  developer: {kind: agent, capabilities: [file_read, file_write]}
gates:
  code_review: {on_reject: implement}
stages:
  implement: {role: developer, inputs: [code], outputs: [code], prompt: "Resolve: {{ run.issue.body }}"}
  test:
    inputs: [code]
    sandbox: process
    run: echo test >> "$HOME/trace"; grep -q '^timeout = [0-9][0-9]*$' settings.ini || { echo Bad timeout; exit 1; }
    idempotent: true
    loop: {to: implement, max: 4}
  review: {depends_on: [test], inputs: [code], gate: code_review}
"""
COMMAND_SPEC = {
    "artifacts": {"code": "./"},
    "gates": {"code_review": {}},
    "stages": {
        "review": {
            "run": "echo write >> \"$HOME/trace\"; sed -i 's/timeout = 10/timeout = 30/' settings.ini",
            "inputs": ["code"],
            "outputs": ["code"],
            "gate": "code_review",
        }
    },
}


def format_settings(timeout=10, port=80):
    """Return `settings.ini`. Its two values are far enough apart for Git to merge changes to both."""
    return f"[client]\ntimeout = {timeout}\n\n[server]\nhost = localhost\nport = {port}\n"


def build_expected_files(settings, added_files=None):
    return {"README.md": "A project.\n", "settings.ini": settings} | (added_files or {})


def make_attempt_responses(tool_call, summary, done=()):
    """Return the model responses for one attempt of the agent."""
    return [
        make_model_response(tool_call, make_report_call(summary, done=done)),
        make_model_response(make_text_block("Done.")),
    ]


def make_timeout_edit_call(old_value, new_value):
    return make_edit_call("settings.ini", f"timeout = {old_value}", f"timeout = {new_value}")


def list_prompts(fake_model):
    """Return the text of the first request of each attempt."""
    return [extract_request_text(request) for request in fake_model.requests if len(request["messages"]) == 1]


@pytest.fixture
def gitea_project(gitea_project, repository, fake_model):
    """A project whose `main` has `settings.ini`, both locally and on Gitea."""
    project = gitea_project
    project.environ |= fake_model.environ
    repository.alice.commit_files("main", {"settings.ini": format_settings()})
    project.run_git("pull", "-q", "--ff-only", "origin", "main")
    return project


def approve_gate(project, repository):
    [gate] = [pull for pull in repository.pulls if pull["state"] == "open" and "/gate/" in pull["head"]["label"]]
    repository.alice.merge(gate)
    state = project.sync_run()
    assert state.status == "completed"
    return state


def merge_delivery(project, repository, method="merge"):
    repository.alice.merge(repository.get_pull(RESULT_BRANCH), method)
    assert project.sync_run().delivery.state == "merged"
    assert project.verify_run() == []


def test_issue_run_survives_base_changes_and_delivery_review(gitea_project, repository, fake_model):
    issue = repository.bob.create_issue("Requests time out", "Increase the client timeout.")
    fake_model.script = [
        *make_attempt_responses(make_timeout_edit_call(10, "30s"), "Increase the timeout."),
        *make_attempt_responses(make_timeout_edit_call("30s", 30), "Increase the timeout to 30 seconds.", done=[1]),
    ]
    gitea_project.write_spec(AGENT_SPEC)
    issue_fields = {key: issue[key] for key in ("number", "title", "body")} | {
        "author": "bob",
        "url": issue["html_url"],
    }
    with gitea_project.open_zoo() as zoo:
        zoo.start("flow", run="r1", forge="gitea", trigger="issue", issue=issue_fields, by="alice")
        zoo.sync("r1")
    assert issue["body"] in list_prompts(fake_model)[0]
    assert "Bad timeout" in list_prompts(fake_model)[1]
    approve_gate(gitea_project, repository)
    delivery = repository.get_pull(RESULT_BRANCH)
    assert issue["html_url"] in delivery["body"]

    # A clean update reruns the tests, and keeps the approval without a model call.
    added_files = {"NEWS.md": "The port is 8080.\n"}
    repository.bob.commit_files("main", {"settings.ini": format_settings(port=8080)} | added_files)
    repository.alice.post_comment(delivery, "/zoo update")
    state = gitea_project.sync_run()
    assert (state.status, state.delivery.state) == ("completed", "open")
    assert (len(list_prompts(fake_model)), gitea_project.trace) == (2, ["test"] * 3)
    assert repository.read_files(RESULT_BRANCH) == build_expected_files(format_settings(30, 8080), added_files)

    # A conflicting update goes to the agent, and then to the gate.
    repository.bob.commit_files("main", {"settings.ini": format_settings(20, 8080)})
    state = gitea_project.sync_run()
    assert (state.delivery.state, state.delivery.conflicts) == ("conflicted", ("settings.ini",))
    assert "/zoo update" in repository.get_pull(RESULT_BRANCH)["body"]
    write_call = make_tool_call("create_file", path="settings.ini", content=format_settings(40, 8080))
    fake_model.script = make_attempt_responses(write_call, "Double the timeout.", done=[2])
    repository.alice.post_comment(delivery, "/zoo update")
    assert (gitea_project.sync_run().status, len(list_prompts(fake_model))) == ("waiting_gate", 3)
    assert all(f"timeout = {value}" in list_prompts(fake_model)[2] for value in (20, 30))
    assert repository.get_commit_statuses(RESULT_BRANCH) == {"zoo/gate": "pending"}
    assert approve_gate(gitea_project, repository).delivery.state == "open"

    # A review of the delivery goes to the agent with its thread, and is answered there.
    location = {"path": "settings.ini", "line": 2}
    repository.mallory.submit_review(delivery, comments=[location | {"body": "Uploads need 60 seconds."}])
    repository.bob.request_changes(delivery, "See the thread.", [location | {"body": "Yes, fix this."}])
    fake_model.script = make_attempt_responses(
        make_timeout_edit_call(40, 60), "Increase it to 60 seconds.", done=[3, 4]
    )
    assert (gitea_project.sync_run().status, len(list_prompts(fake_model))) == ("waiting_gate", 4)
    prompt = list_prompts(fake_model)[3]
    assert "Uploads need 60 seconds." in prompt and "Yes, fix this." in prompt
    assert repository.get_commit_statuses(RESULT_BRANCH) == {"zoo/gate": "pending"}
    approve_gate(gitea_project, repository)
    assert repository.get_commit_statuses(RESULT_BRANCH) == {"zoo/gate": "success"}
    comment_authors = [comment["user"]["login"] for comment in repository.list_line_comments(delivery)]
    assert comment_authors == ["mallory", "bob", "engine"]

    assert repository.get_pull(RESULT_BRANCH)["number"] == delivery["number"]
    merge_delivery(gitea_project, repository)
    assert repository.read_files("main") == build_expected_files(format_settings(60, 8080), added_files)
    assert len(list_prompts(fake_model)) == 4


@pytest.mark.parametrize(("update_style", "merge_method"), [("merge", "squash"), ("rebase", "merge")])
def test_update_branch_keeps_base_changes(gitea_project, repository, update_style, merge_method):
    gitea_project.run_spec(COMMAND_SPEC)
    approve_gate(gitea_project, repository)
    added_files = {"NEWS.md": "The port is 8080.\n"}
    repository.bob.commit_files("main", {"settings.ini": format_settings(port=8080)} | added_files)
    repository.alice.update_branch(repository.get_pull(RESULT_BRANCH), update_style)
    expected_files = build_expected_files(format_settings(30, 8080), added_files)
    state = gitea_project.sync_run()
    assert (state.status, state.delivery.state, state.delivery.edited_paths) == ("completed", "open", ())
    assert repository.read_files(RESULT_BRANCH) == expected_files
    merge_delivery(gitea_project, repository, merge_method)
    assert (repository.read_files("main"), gitea_project.trace) == (expected_files, ["write"])


def test_deliver_merge_merges_approved_result(gitea_project, repository):
    gitea_project.run_spec(COMMAND_SPEC | {"deliver": "merge"})
    repository.bob.commit_files("main", {"settings.ini": format_settings(port=8080)})
    assert approve_gate(gitea_project, repository).delivery.state == "merged"
    delivery = repository.call_api("GET", f"/pulls/{repository.get_pull(RESULT_BRANCH)['number']}")
    assert (delivery["merged"], delivery["merged_by"]["login"]) == (True, "engine")
    assert repository.read_files("main") == build_expected_files(format_settings(30, 8080))
    assert gitea_project.verify_run() == []


def test_deliver_merge_waits_for_branch_protection(gitea_project, repository):
    repository.call_api("POST", "/branch_protections", {"rule_name": "main", "required_approvals": 1})
    gitea_project.run_spec(COMMAND_SPEC | {"deliver": "merge"})
    state = approve_gate(gitea_project, repository)
    delivery = repository.get_pull(RESULT_BRANCH)
    assert state.delivery.state == "open"
    assert "enough approvals" in state.delivery.merge_blocker and "enough approvals" in delivery["body"]
    assert repository.read_files("main") == build_expected_files(format_settings())
    repository.bob.approve_pull(delivery)
    assert gitea_project.sync_run().delivery.state == "merged"
    assert repository.read_files("main") == build_expected_files(format_settings(30))
    assert gitea_project.verify_run() == []


@pytest.mark.parametrize("is_delivery_open", [False, True], ids=["before_delivery", "after_delivery"])
def test_deleted_base_falls_back_to_default_branch(gitea_project, repository, is_delivery_open):
    repository.call_api("POST", "/branches", {"new_branch_name": "release", "old_ref_name": "main"})
    gitea_project.run_git("fetch", "-q", "origin")
    gitea_project.run_git("switch", "-q", "release")
    gitea_project.run_spec(COMMAND_SPEC)
    repository.bob.commit_files("main", {"settings.ini": format_settings(port=8080)})
    if is_delivery_open:
        approve_gate(gitea_project, repository)
        assert repository.get_pull(RESULT_BRANCH)["base"]["ref"] == "release"
        repository.bob.delete_branch("release")
        wait_for_gitea(lambda: is_detached_from_branch(repository, "release"), "the deletion to be processed")
        state = gitea_project.sync_run()
    else:
        repository.bob.delete_branch("release")
        state = approve_gate(gitea_project, repository)
    delivery = repository.get_pull(RESULT_BRANCH)
    assert (state.delivery.state, delivery["state"], delivery["base"]["ref"]) == ("open", "open", "main")
    assert "release no longer exists" in delivery["body"]
    merge_delivery(gitea_project, repository)
    assert repository.read_files("main") == build_expected_files(format_settings(30, 8080))


def is_detached_from_branch(repository, base_branch):
    """Return True if the delivery is closed or no longer targets `base_branch`."""
    delivery = repository.get_pull(RESULT_BRANCH)
    return delivery["state"] == "closed" or delivery["base"]["ref"] != base_branch


def test_deliver_merge_uses_only_allowed_style(gitea_project, repository):
    gitea_project.run_spec(COMMAND_SPEC | {"deliver": "merge"})
    repository.alice.merge(repository.pulls[0])
    styles = {"allow_merge_commits": False, "allow_squash_merge": False, "allow_rebase": False}
    repository.call_api("PATCH", "", {"has_pull_requests": True, "allow_rebase_explicit": True} | styles)
    assert gitea_project.sync_run().delivery.state == "merged"
    assert repository.read_files("main") == build_expected_files(format_settings(30))

    # A person's merge can come between the engine's read and its request to close.
    with gitea_project.open_zoo() as zoo:
        pull = zoo.forge_provider.client.update_pull_request(repository.pulls[0]["number"], {"state": "closed"})
    assert pull.merged_at
