"""Tests that a gate with no `members` asks whoever started the run."""

import getpass

import pytest

from tests.support.gated_specs import GATE_BRANCH, build_gated_spec
from tests.support.hosted_project import HostedProject


def list_mentions(pull, login):
    return [text for text in (pull.body, *(comment.body for comment in pull.comments)) if f"@{login}" in text]


def test_starter_is_requested_and_not_also_mentioned(gate_pull_request):
    assert (gate_pull_request.requested_reviewers, list_mentions(gate_pull_request, "alice")) == (["alice"], [])


def test_starter_is_not_asked_if_role_has_members(github_project, fake_github):
    github_project.run_spec(build_gated_spec(["bob"]))
    assert fake_github.get_pull(GATE_BRANCH).requested_reviewers == ["bob"]


def test_starter_who_is_author_is_mentioned_once(tmp_path, fake_github):
    project = HostedProject(tmp_path, fake_github, engine_login="alice")
    project.run_spec(build_gated_spec())
    pull = fake_github.get_pull(GATE_BRANCH)
    assert (pull.requested_reviewers, len(list_mentions(pull, "alice"))) == ([], 1)
    project.send_command("reject", text="Shorter.", by="bob")
    fake_github.requests.clear()
    project.sync_run()
    assert (len(list_mentions(pull, "alice")), fake_github.write_requests) == (1, [])


@pytest.mark.parametrize("options", [{"by": "alice", "trigger": "schedule"}, {"by": "renovate[bot]"}, {}])
def test_schedule_or_bot_asks_nobody(github_project, fake_github, options):
    fake_github.add_user(getpass.getuser())
    github_project.write_spec(build_gated_spec())
    with github_project.open_zoo(by=None) as zoo:
        zoo.start("flow", {}, run="r1", github=True, **options)
        zoo.sync("r1")
    pull = fake_github.get_pull(GATE_BRANCH)
    assert (pull.requested_reviewers, pull.comments) == ([], [])
