"""Tests for what a gate's pull request shows during a rerun and in the following round."""

import threading

import pytest

from tests.support.gated_specs import GATE_BRANCH, build_gated_spec, build_line_comment, build_per_item_gate_spec
from tests.support.project import wait_until

BLOCKING_DRAFT_SCRIPT = """
if [ "$ZOO_ROUND" = 2 ]; then touch "$HOME/started"; until [ -e "$HOME/go" ]; do sleep 0.01; done; fi
printf 'Round %s\\n\\n\\nend\\n' "$ZOO_ROUND" > draft.md
if [ "$ZOO_ROUND" = 3 ]; then cp "$ZOO_PREVIOUS/draft.md" draft.md; fi
"""


@pytest.fixture
def blocking_pull(github_project, fake_github):
    """The pull request of a gate whose round 2 blocks until `call_during_rerun` releases it."""
    spec = build_gated_spec()
    spec["stages"]["draft"]["run"] = BLOCKING_DRAFT_SCRIPT
    github_project.run_spec(spec)
    return fake_github.get_pull(GATE_BRANCH)


def call_during_rerun(project, action):
    """Sync the run on another thread, and call `action` while round 2 is running."""
    engine_thread = threading.Thread(target=project.sync_run)
    engine_thread.start()
    try:
        wait_until((project.home / "started").exists)
        action()
    finally:
        (project.home / "go").touch()
        engine_thread.join()


def build_suggestion(line_number, text, path="draft.md"):
    return build_line_comment(line_number, f"```suggestion\n{text}\n```", path=path)


@pytest.mark.parametrize("command", ["/zoo reject", "/zoo rerun draft"])
def test_status_is_pending_before_rerun_starts_and_bodies_update_during_it(
    github_project, fake_github, blocking_pull, monkeypatch, command
):
    def assert_rerun_in_progress():
        assert (fake_github.get_commit_status(blocking_pull.head)["state"], started_flags) == ("pending", [False])
        wait_until(lambda: "**running**" in fake_github.issues[0].body)
        assert comment.reactions and "The next round will appear here." in blocking_pull.body

    monkeypatch.setattr("gitflow_zoo.engine.flush_policy.FORGE_UPDATE_DEBOUNCE_SECONDS", 0.05)
    comment, started_flags = fake_github.bob.post_comment(blocking_pull, command), []
    fake_github.add_after_hook(
        "POST .*/statuses", lambda: started_flags.append((github_project.home / "started").exists())
    )
    call_during_rerun(github_project, assert_rerun_in_progress)
    assert [status["state"] for status in fake_github.statuses] == ["success", "pending", "success"]


@pytest.mark.parametrize("action_name", ["merge", "close"])
def test_pull_request_merged_or_closed_during_rerun_announces_no_new_round(
    github_project, fake_github, blocking_pull, action_name
):
    first_head = blocking_pull.head
    fake_github.alice.request_changes(blocking_pull, "", [build_line_comment(1, "Wrong.")])
    call_during_rerun(
        github_project, lambda: (fake_github.advance_clock(5), getattr(fake_github.bob, action_name)(blocking_pull))
    )
    comment_text = "".join(comment.body for comment in blocking_pull.comments)
    assert ("review again" in comment_text, blocking_pull.requested_reviewers) == (False, [])
    if action_name == "merge":
        assert "@alice **This was merged before the requested changes were made." in comment_text
        assert (len(blocking_pull.line_comments), f"/blob/{first_head}/draft.md" in blocking_pull.body) == (1, True)


@pytest.mark.parametrize(
    ("edited_content", "expected_fragments"),
    [
        ("Round 1\n\n\nBob\n", ["It was edited by bob", "<ins>2</ins>", "<ins>Bob</ins>"]),
        ("Bob\n\n\nend\n", ["An edit conflicts with this round", "<del>1</del> <ins>2</ins>"]),
    ],
)
def test_commit_during_rerun_appears_in_round_summary(
    github_project, fake_github, blocking_pull, edited_content, expected_fragments
):
    first_head = blocking_pull.head
    fake_github.alice.request_changes(blocking_pull, "Again.")
    call_during_rerun(github_project, lambda: fake_github.bob.commit_files(GATE_BRANCH, {"draft.md": edited_content}))
    [comment] = blocking_pull.comments
    compare_path = f"/compare/{first_head}...{blocking_pull.head}"
    assert all(fragment in comment.body for fragment in ["@alice", compare_path, *expected_fragments])


def test_upstream_rejection_applies_suggestions_at_gate_and_checks_notes_against_new_output(
    github_project, fake_github
):
    spec = build_gated_spec(on_reject="facts")
    spec["artifacts"]["facts"] = "facts.md"
    facts_stage = {"run": 'echo facts >> "$HOME/trace"; echo Same > facts.md', "outputs": ["facts"]}
    spec["stages"] = {"facts": facts_stage, "draft": spec["stages"]["draft"] | {"inputs": ["facts"]}}
    github_project.run_spec(spec)
    pull = fake_github.get_pull(GATE_BRANCH)
    fake_github.bob.request_changes(pull, "", [build_line_comment(2, "Why?")])
    github_project.sync_run()
    assert "These lines did not change." in pull.line_comments[-1].body
    old_head = pull.head
    titled_draft = "A title\n" + fake_github.read_file(GATE_BRANCH, "draft.md")
    fake_github.alice.commit_files(GATE_BRANCH, {"draft.md": titled_draft})
    fake_github.bob.request_changes(pull, "", [build_suggestion(2, "Tides swell.")], commit=old_head)
    github_project.sync_run()
    assert fake_github.read_file(GATE_BRANCH, "draft.md") == "A title\nRound 1\nTides swell.\nTides fall.\n"
    assert github_project.trace == ["facts", "draft", "facts"]
    assert [comment.body.split("**")[1][:7] for comment in pull.comments] == ["Round 2", "Round 3"]


@pytest.mark.parametrize(
    ("edited_content", "expected_reason"),
    [("[\n1\n]\n", "the result would be invalid"), ("[\n0,\n[\n1\n],[\n1\n]]", "no longer be located unambiguously")],
)
def test_inapplicable_suggestion_gets_reply_with_reason(github_project, fake_github, edited_content, expected_reason):
    spec = build_gated_spec() | {"artifacts": {"draft": "d.json"}}
    spec["stages"] = {"draft": {"run": r"printf '[\n1\n]\n' > d.json", "outputs": ["draft"], "gate": "review"}}
    github_project.run_spec(spec)
    pull = fake_github.get_pull(GATE_BRANCH)
    fake_github.bob.request_changes(pull, "", [build_suggestion(2, "one", "d.json")])
    fake_github.alice.commit_files(GATE_BRANCH, {"d.json": edited_content})
    github_project.sync_run()
    assert expected_reason in pull.line_comments[-1].body
    assert "one" not in fake_github.read_file(GATE_BRANCH, "d.json")


def test_shared_gate_counts_every_rejection_and_diffs_only_last_round(github_project, fake_github):
    spec = build_per_item_gate_spec(2)
    spec["gates"]["review"]["per_item"] = False
    github_project.run_spec(spec)
    pull = fake_github.get_pull(GATE_BRANCH)
    for item_key in "01":
        fake_github.bob.post_comment(pull, f"/zoo reject draft/{item_key}")
        github_project.sync_run()
    assert "Review needed, round 3." in pull.body and "draft (round 3)" in fake_github.issues[0].body
    with github_project.open_zoo() as zoo:
        diff = zoo.diff("r1")
    assert "drafts/1.md" in diff and "drafts/0.md" not in diff


def test_reviewers_are_requested_if_pull_request_closed_during_rerun_is_reopened(
    github_project, fake_github, blocking_pull
):
    fake_github.alice.request_changes(blocking_pull, "Again.")
    fake_github.add_after_hook("GET .*/pulls/2$", lambda: fake_github.bob.reopen_issue(blocking_pull))
    call_during_rerun(github_project, lambda: (fake_github.advance_clock(5), fake_github.bob.close(blocking_pull)))
    assert github_project.sync_run().status == "waiting_gate"
    assert (fake_github.pulls, blocking_pull.requested_reviewers) == ([blocking_pull], ["alice"])
