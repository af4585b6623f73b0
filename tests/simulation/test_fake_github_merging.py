"""Test the fake GitHub's branch updates, mergeability and merge rules."""

import pytest

from tests.fakes.github import BranchProtection, FakeGitHubError, routes
from tests.fakes.github.models import RecordedRequest


@pytest.fixture
def pull(fake_github):
    """A pull request from `topic` that is one commit behind `main`."""
    fake_github.alice.commit_files("main", {"a.txt": "base\n"})
    fake_github.carol.commit_files("topic", {"a.txt": "topic\n"}, start_branch="main")
    fake_github.alice.commit_files("main", {"b.txt": "new\n"})
    return fake_github.carol.open_pull("topic", "main")


def send_request(user, method, path, body=None):
    request = RecordedRequest(method=method, path=f"/repos/{user.github.name}/{path}", query={}, body=body, headers={})
    return routes.dispatch_request(user.github, user, request)[1]


def read_mergeability(github):
    response = send_request(github.bob, "GET", "pulls/1")
    return response["mergeable"], response["mergeable_state"]


@pytest.mark.parametrize("method", ["merge", "rebase"])
def test_update_branch_adds_base_commits_once(fake_github, pull, method):
    old_head = pull.head
    assert fake_github.bob.update_branch(pull, method) == pull.head
    assert [fake_github.read_file("topic", path) for path in ("a.txt", "b.txt")] == ["topic\n", "new\n"]
    assert fake_github.repository.has_ancestor(pull.head, old_head) == (method == "merge")
    with pytest.raises(FakeGitHubError, match="no new commits"):
        fake_github.bob.update_branch(pull, method)


def test_conflict_blocks_update_and_merge_until_resolved(fake_github, pull):
    parents = [pull.head, fake_github.alice.commit_files("main", {"a.txt": "other\n"})]
    assert read_mergeability(fake_github) == (False, "dirty")
    for method in ("merge", "rebase"):
        with pytest.raises(FakeGitHubError, match="422 merge conflict"):
            fake_github.bob.update_branch(pull, method)
    with pytest.raises(FakeGitHubError, match="405"):
        send_request(fake_github.alice, "PUT", "pulls/1/merge")
    with pytest.raises(FakeGitHubError, match="422"):
        fake_github.bob.resolve_conflicts(pull, {})
    fake_github.bob.resolve_conflicts(pull, {"a.txt": "both\n"})
    assert fake_github.repository.run_git("rev-parse", "topic^@").split() == parents
    assert [fake_github.read_file("topic", path) for path in ("a.txt", "b.txt")] == ["both\n", "new\n"]
    fake_github.unknown_mergeability_read_count = 1
    assert [read_mergeability(fake_github) for _ in range(2)] == [(None, "unknown"), (True, "clean")]


def test_rebase_that_would_drop_the_changes_of_a_merge_commit_is_refused(fake_github, pull):
    repository, parents = fake_github.repository, [pull.head, fake_github.branch_heads["main"]]
    tree, _ = repository.merge_trees(*parents)
    repository.set_branch("topic", repository.create_merge_commit(tree, parents, {"c.txt": "c\n"}, "Merge", "bob"))
    fake_github.process_pushes("bob")
    with pytest.raises(FakeGitHubError, match="can't be rebased"):
        fake_github.bob.merge(pull, "rebase")


def test_protection_blocks_merge_until_every_rule_is_met(fake_github, pull):
    bob = fake_github.bob
    fake_github.branch_protections["main"] = BranchProtection(
        required_approval_count=1, required_contexts=("ci",), requires_up_to_date=True
    )

    def assert_merge_refused(expected_state, message):
        assert read_mergeability(fake_github) == (True, expected_state)
        with pytest.raises(FakeGitHubError, match=f"405 .*{message}"):
            send_request(bob, "PUT", "pulls/1/merge")

    assert_merge_refused("behind", "is expected")
    bob.update_branch(pull)
    fake_github.mallory.approve_pull(pull)
    assert_merge_refused("blocked", "approving review")
    bob.approve_pull(pull)
    assert_merge_refused("blocked", '"ci" is expected')
    for context, state in [("ci", "success"), ("optional", "failure")]:
        send_request(bob, "POST", f"statuses/{pull.head}", {"context": context, "state": state})
    assert read_mergeability(fake_github) == (True, "unstable")
    assert send_request(bob, "PUT", "pulls/1/merge")["merged"]


def test_administrator_bypasses_protection_but_not_sha_or_allowed_methods(fake_github, pull):
    fake_github.branch_protections["main"] = BranchProtection(required_approval_count=1)
    fake_github.allowed_merge_methods = {"squash"}
    for body, status in [({"sha": "0" * 40}, "409"), ({}, "405"), ({"merge_method": "octopus"}, "422")]:
        with pytest.raises(FakeGitHubError, match=status):
            send_request(fake_github.alice, "PUT", "pulls/1/merge", body)
    assert send_request(fake_github.alice, "PUT", "pulls/1/merge", {"sha": pull.head, "merge_method": "squash"})


def test_deleting_base_branch_closes_pull_request(fake_github, pull):
    fake_github.alice.delete_branch("main")
    assert pull.state == "closed"
    with pytest.raises(FakeGitHubError, match="main branch has been deleted"):
        fake_github.alice.reopen_issue(pull)


def test_deleting_merged_base_branch_retargets_pull_request(fake_github, pull):
    fake_github.bob.commit_files("stacked", {"c.txt": "c\n"}, start_branch="topic")
    stacked_pull = fake_github.bob.open_pull("stacked", "topic")
    fake_github.alice.merge(pull)
    fake_github.alice.delete_branch("topic")
    assert (stacked_pull.state, stacked_pull.base) == ("open", "main")
