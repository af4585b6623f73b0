"""Tests the triggers `push`, `pull_request` and `workflow_failed`."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from gitflow_zoo.automation import triggers
from gitflow_zoo.git.repository import ENGINE_EMAIL
from tests.fakes.github.event_payloads import (
    build_issue_opened_event,
    build_pull_request_event,
    build_push_event,
    build_workflow_run_event,
    commit_push_event,
    post_comment_event,
)

GATED_KEYS = {
    "artifacts": {"note": "note.md"},
    "gates": {"review": {}},
    "stages": {"write": {"run": 'echo "$ZOO_RUN" > note.md', "outputs": ["note"], "gate": "review"}},
}


def push_engine_commit(github, files, committer_email=ENGINE_EMAIL):
    """Add a commit to `topic` as `deliver: push` does."""
    repository, parent = github.repository, github.branch_heads["topic"]
    tree = repository.get_tree(repository.create_commit(parent, files, "Fix it", "bob"))
    message = b"Fix it\n\nZoo-Run: r1\n"
    commit = repository.run_git("commit-tree", tree, "-p", parent, stdin=message, GIT_COMMITTER_EMAIL=committer_email)
    repository.set_branch("topic", commit)
    github.process_pushes("bob")
    return commit


def test_push_starts_run_on_pushed_commit_only_for_matching_branch_and_path(driver, fake_github):
    driver.push_spec({"push": {"branches": ["main"], "paths": ["docs/**", "!**/*.tmp"]}})
    bob = fake_github.bob
    assert "matches no trigger" in driver.fire_event(commit_push_event(bob, "topic", {"docs/a.md": "a"}))
    assert "no changed file" in driver.fire_event(commit_push_event(bob, "main", {"docs/a.tmp": "a", "b": "b"}))
    event = commit_push_event(bob, "main", {"docs/é b.md": "a", "c": "c"})
    bob.commit_files("main", {"later": "x"})
    state = driver.run_event(event)
    assert (state.run, state.plan.base, state.start_event.base_branch) == (
        "flow-push-main-1",
        event[1]["after"],
        "main",
    )
    assert driver.read_context()["event"]["paths"] == ["c", "docs/é b.md"]


def test_repeated_and_older_pushes_start_no_second_run(driver, fake_github):
    driver.push_spec({"push": None})
    first, second = (commit_push_event(fake_github.bob, "Topic/x", {name: name}) for name in "ab")
    assert driver.run_event(first).trigger_event.paths == ("a",), "a new branch is compared with the default one"
    driver.run_event(second)
    assert all("has this commit already" in driver.fire_event(event) for event in (first, second))


def test_concurrent_deliveries_of_push_start_one_run(driver, fake_github):
    driver.push_spec({"push": None})
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(driver.fire_event, [commit_push_event(fake_github.bob, "main", {"a": "a"})] * 4))
    assert driver.list_run_ids() == ["flow-push-main-1"]


def test_forced_push_makes_earlier_event_obsolete(driver, fake_github):
    base = driver.push_spec({"push": None})
    old_event = commit_push_event(fake_github.bob, "topic", {"a": "a"})
    fake_github.repository.set_branch("topic", base)
    fake_github.process_pushes("bob")
    after = fake_github.bob.commit_files("topic", {"b": "b"})
    assert "is not on the branch" in driver.fire_event(old_event)
    state = driver.run_event(build_push_event(fake_github.bob, "topic", old_event[1]["after"], after))
    assert state.trigger_event.paths == ("a", "b")


def test_deleted_branch_and_run_branch_start_nothing(driver, fake_github):
    head = driver.push_spec({"push": None})
    for arguments in ("topic", head, None), ("zoo/r1/main", None, head):
        assert "matches no trigger" in driver.fire_event(build_push_event(fake_github.bob, *arguments))


@pytest.mark.parametrize("is_superseded", [True, False])
def test_newer_push_starts_run_only_if_open_one_is_not_superseded(driver, fake_github, monkeypatch, is_superseded):
    calls = []

    def supersede_open_run(zoo, run_id, base, event, pull):
        calls.append((run_id, base, event.paths, b"+b" in zoo.store.trees.read_content(pull.diff)))
        return is_superseded

    monkeypatch.setattr(triggers, "supersede_open_run", supersede_open_run)
    driver.push_spec({"pull_request": None}, **GATED_KEYS)
    pull = driver.open_pull({"a": "a"})
    run_id = driver.run_event(build_pull_request_event(fake_github.bob, pull)).run
    head = fake_github.bob.commit_files("topic", {"b": "b"})
    driver.fire_event(build_pull_request_event(fake_github.bob, pull, "synchronize"))
    assert calls == [(run_id, head, ("a", "b"), True)]
    assert driver.list_run_ids()[-1] == fake_github.dispatches[-1]["inputs"]["run"]
    assert len(driver.list_run_ids()) == (1 if is_superseded else 2)


def test_pull_request_cannot_change_spec_or_its_scripts_and_keeps_its_own_edits_of_them(driver, fake_github):
    stages = {"write": {"run": "sh specs/flow/write.sh", "outputs": ["code"]}}
    script = {"specs/flow/write.sh": "echo trusted > result"}
    driver.push_spec({"pull_request": None}, script, artifacts={"code": "./"}, stages=stages)
    pull = driver.open_pull({"specs/flow/write.sh": "echo proposed > result", "specs/flow.yml": "[", "zoo.yml": "["})
    state = driver.run_event(build_pull_request_event(fake_github.bob, pull))
    assert (state.plan.base, fake_github.get_pull(state.result_branch).base) == (pull.head, "topic")
    assert fake_github.read_file(state.result_branch, "result") == "trusted\n"
    assert fake_github.read_file(state.result_branch, "specs/flow/write.sh") == "echo proposed > result"


def test_diff_starts_at_merge_base_beyond_initial_fetch_depth(driver, fake_github):
    driver.push_spec({"pull_request": {"paths": "src/*.py"}})
    pull = driver.open_pull({"src/a.py": b"caf\xe9\n"})
    for index in range(70):
        fake_github.alice.commit_files("main", {"other": str(index)})
    driver.run_event(build_pull_request_event(fake_github.bob, pull))
    diff = (driver.project.home / "pull.diff").read_text()
    assert (driver.read_context()["event"]["paths"], diff.endswith("\n+caf\ufffd\n")) == (["src/a.py"], True)


def test_pull_requests_of_forks_outsiders_and_zoo_start_nothing(driver, fake_github):
    driver.push_spec({"pull_request": None})
    for pull in driver.open_pull({"a": "a"}, fork=True), driver.open_pull({"a": "a"}, "zoo/r1/result"):
        assert "matches no trigger" in driver.fire_event(build_pull_request_event(fake_github.bob, pull))
    pull = fake_github.mallory.open_pull("topic", "main")
    assert "no push access" in driver.fire_event(build_pull_request_event(fake_github.mallory, pull))


def test_engine_commit_on_pull_request_starts_nothing_until_person_merges_it(driver, fake_github):
    driver.push_spec({"pull_request": None, "push": None, "workflow_failed": "tests"})
    pull, bob = driver.open_pull({"a": "a"}), fake_github.bob
    push_event = build_push_event(bob, "topic", pull.head, push_engine_commit(fake_github, {"a": "b"}))
    for event in push_event, build_pull_request_event(bob, pull, "synchronize"), build_workflow_run_event(bob, "topic"):
        assert "zoo pushed" in driver.fire_event(event)
    before = fake_github.branch_heads["main"]
    assert "Started run" in driver.fire_event(build_push_event(bob, "main", before, bob.merge(pull, "rebase")))


@pytest.mark.parametrize(
    ("deliver", "method", "expected_message"),
    [("merge", "merge", "zoo pushed"), ("merge", "squash", "zoo pushed"), ("pr", "merge", "Started run")],
)
def test_merge_of_delivery_is_ignored_only_if_zoo_made_it(driver, fake_github, deliver, method, expected_message):
    driver.push_spec({"push": {"branches": "main"}}, deliver=deliver, **GATED_KEYS)
    driver.extra_environ, fake_github.allowed_merge_methods = {"ZOO_TOKEN": fake_github.carol.token}, {method}
    state = driver.run_event(commit_push_event(fake_github.bob, "main", {"a": "a"}))
    fake_github.alice.merge(fake_github.pulls[0])
    delivery_pull = fake_github.get_pull(driver.sync_run(state.run).result_branch)
    if deliver == "pr":
        fake_github.carol.merge(delivery_pull)
    assert delivery_pull.merged_by == "carol"
    event = build_push_event(fake_github.carol, "main", state.plan.base, delivery_pull.merge_commit)
    assert expected_message in driver.fire_event(event)


def test_closing_pull_request_cancels_its_waiting_run_and_reopening_starts_another(driver, fake_github):
    driver.push_spec({"pull_request": None}, **GATED_KEYS)
    pull, bob = driver.open_pull({"a": "a"}), fake_github.bob
    run_id = driver.run_event(build_pull_request_event(bob, pull)).run
    bob.close(pull)
    closed_event = build_pull_request_event(bob, pull, "closed")
    driver.fire_event(closed_event)
    assert (driver.sync_run(run_id).status, fake_github.pulls[-1].state) == ("cancelled", "closed")
    bob.reopen_issue(pull)
    driver.run_event(build_pull_request_event(bob, pull, "reopened"))
    assert "no open run" in driver.fire_event(closed_event)


def test_failed_workflow_starts_one_run_with_its_description_and_pull_request(driver, fake_github):
    driver.push_spec({"workflow_failed": ["tests"]})
    pull = driver.open_pull({"a": "a"})
    event = build_workflow_run_event(fake_github.bob, "topic", event="pull_request")
    run = event[1]["workflow_run"]
    fake_github.bob.commit_files("topic", {"later": "x"})
    state = driver.run_event(event)
    assert (state.plan.base, state.pull.head, state.pull.number) == (run["head_sha"], run["head_sha"], pull.number)
    assert all(part in state.trigger_event.text for part in ("tests", "topic", run["head_sha"], run["html_url"]))
    assert "has been started already" in driver.fire_event(event)
    assert driver.run_event(build_workflow_run_event(fake_github.bot, "main")).pull is None


@pytest.mark.parametrize(
    "overrides",
    [
        {"conclusion": "success"},
        {"conclusion": "cancelled"},
        {"name": "lint"},
        {"path": ".github/workflows/zoo-tests.yml"},
        {"head_repository": {"full_name": "mallory/site"}},
        {"head_branch": "zoo/r1/result"},
        {"event": "issues"},
    ],
    ids=json.dumps,
)
def test_other_workflow_runs_start_nothing(driver, fake_github, overrides):
    driver.push_spec({"workflow_failed": ["tests"]})
    message = driver.fire_event(build_workflow_run_event(fake_github.mallory, "main", **overrides))
    assert driver.list_run_ids() == [], message


def test_event_fetches_no_ledger_of_another_series(driver, fake_github):
    driver.push_spec({"pull_request": None})
    driver.project.run_spec("stages: {note: {run: 'true'}}", name="other", run="flow-pull-20-1")
    checkout = driver.create_checkout(build_pull_request_event(fake_github.bob, driver.open_pull({"a": "a"})))
    assert "Started run flow-pull-2-1" in checkout.run_cli("action", "--spec=flow").stdout
    assert "flow-pull-20-1" not in checkout.dump_refs()


def test_spec_that_pull_request_adds_starts_nothing(driver, fake_github):
    event = build_pull_request_event(fake_github.bob, driver.open_pull({"specs/flow.yml": "triggers: {pull_request:}"}))
    assert driver.fire_event(event) == "The default branch has no spec flow."


def test_forced_push_outside_paths_removes_discarded_file_from_open_run(driver, fake_github):
    parent, bob = driver.push_spec({"push": {"paths": ["docs/**"]}}, **GATED_KEYS), fake_github.bob
    state = driver.run_event(commit_push_event(bob, "main", {"docs/a": "a", "secret.env": "b"}))
    assert "Ignored" in driver.fire_event(later_event := commit_push_event(bob, "main", {"other": "c"}))
    amended = fake_github.repository.create_commit(parent, {"docs/a": "a"}, "Amended", "bob")
    fake_github.repository.set_branch("main", amended)
    assert "Moved run" in driver.fire_event(build_push_event(bob, "main", later_event[1]["after"], amended))
    driver.sync_run(state.run)
    bob.merge(fake_github.pulls[-1])
    assert fake_github.read_file(driver.sync_run(state.run).delivery.head, "secret.env") is None


@pytest.mark.parametrize("committer_email", [ENGINE_EMAIL, "noreply@github.com"])
def test_push_by_zoo_supersedes_waiting_run_of_pull_request(driver, fake_github, committer_email):
    driver.push_spec({"pull_request": None}, **GATED_KEYS)
    pull = driver.open_pull({"a": "a"})
    run_id = driver.run_event(build_pull_request_event(fake_github.bob, pull)).run
    head = push_engine_commit(fake_github, {"a": "b"}, committer_email)
    driver.fire_event(build_pull_request_event(fake_github.bob, pull, "synchronize"))
    assert (driver.sync_run(run_id).pull.head, driver.list_run_ids()) == (head, [run_id])


def test_new_head_starts_run_only_if_its_files_differ(driver, fake_github):
    driver.push_spec({"pull_request": None})
    pull, bob = driver.open_pull({"a": "a"}), fake_github.bob
    driver.run_event(build_pull_request_event(bob, pull))
    bob.commit_files("topic", {}, "Empty")
    assert "had the same files" in driver.fire_event(build_pull_request_event(bob, pull, "synchronize"))
    push_engine_commit(fake_github, {"a": "amended by a person"}, "bob@example.com")
    assert "Started run" in driver.fire_event(build_pull_request_event(bob, pull, "synchronize"))


def test_closing_pull_request_cancels_run_that_has_work_left(driver, fake_github):
    driver.push_spec({"pull_request": None})
    pull = driver.open_pull({"a": "a"})
    driver.fire_event(build_pull_request_event(fake_github.bob, pull))
    fake_github.bob.close(pull)
    assert "Cancelled run" in driver.fire_event(build_pull_request_event(fake_github.bob, pull, "closed"))


def test_command_on_pull_request_reports_start_and_failure_there(driver, fake_github):
    driver.push_spec({"command": "fix"}, stages={"work": {"run": "false"}})
    pull = driver.open_pull({"a": "a"})
    driver.run_event(post_comment_event(fake_github.bob, pull, "/zoo fix"))
    assert [comment.body[0] for comment in pull.comments] == ["/", "🔵", "❌"]


def test_failure_does_not_ask_outsider_to_fix_it(driver, fake_github):
    driver.push_spec({"issue_opened": {"from": "anyone", "max_runs_per_day": 1}}, stages={"work": {"run": "false"}})
    state = driver.run_event(build_issue_opened_event(fake_github.mallory.open_issue("A bug"), fake_github))
    [comment] = fake_github.issues[-1].comments
    assert (state.trigger_event.actor, "@mallory" in comment.body) == ("mallory", False)
