"""What each type of post publishes, and what else its run shows."""

import json

import pytest

from gitflow_zoo.errors import Refused
from tests.fakes.messages_api import make_model_response, make_tool_call
from tests.support.gated_specs import GATE_BRANCH, build_gated_spec
from tests.support.hosted_project import HostedProject
from tests.support.post_specs import (
    ISSUES,
    REVIEW,
    VALUES_BY_POST_TYPE,
    build_post_spec,
    run_post_spec,
    set_post_input,
    start_post_run,
)
from tests.support.rendered_markdown import RenderedMarkdown


def test_comment_is_the_only_write_of_a_run_that_only_posts(github_project, fake_github, issue):
    state = run_post_spec(github_project, build_post_spec("comment"), "Thanks for the **report**.", issue=issue.number)
    (comment,) = issue.comments
    rendered = RenderedMarkdown(comment.body)
    assert rendered.visible_text == "From zoo run r1 of “flow”\nThanks for the report." and "strong" in rendered.tags
    assert (state.status, state.delivery.state) == ("completed", "empty")
    github_project.sync_run()
    content_writes = [request for request in fake_github.write_requests if "/actions/" not in request.path]
    assert [request.path for request in content_writes] == [f"/repos/acme/site/issues/{issue.number}/comments"]
    assert github_project.verify_run() == []


def test_status_log_graph_and_dry_run_show_the_post(github_project, fake_github, issue):
    run_post_spec(github_project, build_post_spec("comment"), "Thanks.", issue=issue.number)
    url = f"{fake_github.web_url}/issues/{issue.number}#issuecomment-{issue.comments[0].id}"
    assert f"send posted a comment  {url}" in github_project.run_cli("status", "r1").stdout
    assert f"send finished: posted a comment {url}" in github_project.run_cli("log", "r1").stdout
    (record,) = json.loads(github_project.run_cli("status", "r1", "--json").stdout)["posts"]
    assert (record["task"], record["kind"], record["outcome"], record["url"]) == ("send", "comment", "posted", url)
    assert '[/"send<br>posts comment"/]' in github_project.run_cli("graph", "flow").stdout
    assert "reply as a comment on the run's issue" in github_project.run_cli("run", "flow", "--dry-run").stdout


def test_labels_are_added_to_the_existing_ones(github_project, fake_github, issue):
    fake_github.bob.update_issue(issue, labels=["urgent", "Docs"])
    run_post_spec(github_project, build_post_spec("labels"), ["bug", "docs", "bug"], issue=issue.number)
    assert issue.labels == ["urgent", "Docs", "bug"]


def test_later_run_does_not_restore_a_removed_label(github_project, fake_github, issue):
    run_post_spec(github_project, build_post_spec("labels"), ["bug"], issue=issue.number)
    fake_github.bob.update_issue(issue, labels=[])
    run_post_spec(github_project, build_post_spec("labels"), ["bug", "docs"], issue=issue.number, run="r2")
    assert issue.labels == ["docs"]
    assert "did not add the label “bug”, which someone had removed" in github_project.run_cli("status", "r2").stdout


def test_issues_need_no_target_and_get_no_zoo_label(github_project, fake_github):
    state = run_post_spec(github_project, build_post_spec("issues"), ISSUES)
    assert [(issue.title, issue.labels) for issue in fake_github.issues] == [("First", []), ("Second", [])]
    assert [record.url for record in state.tasks["send"].posts] == [f"{fake_github.web_url}/issues/{n}" for n in (1, 2)]


def test_review_comments_on_the_commit_that_the_run_read(github_project, fake_github, pull):
    read_head = pull.head
    set_post_input(github_project, REVIEW)
    start_post_run(github_project, build_post_spec("review"), pull=pull.number)
    fake_github.bob.commit_files(pull.branch, {"other.py": "pass\n"})
    github_project.sync_run()
    (review,), (comment,) = pull.reviews, pull.line_comments
    assert (review.state, review.commit) == ("COMMENTED", read_head) and pull.head != read_head
    assert (comment.path, comment.line, comment.side) == ("app.py", 20, "RIGHT")
    assert "One **remark**." in review.body and comment.body.startswith("Use a `digit`.")


@pytest.mark.parametrize("post_type", ["comment", "review"])
def test_post_with_an_approvers_token_is_no_signal_or_note_at_a_gate(tmp_path, fake_github, post_type):
    project = HostedProject(tmp_path, fake_github, engine_login="bob")
    project.run_spec(build_gated_spec(), run="r1", name="gated")
    gate_pull, command = fake_github.get_pull(GATE_BRANCH), "/zoo approve"
    review = {"body": command, "comments": [{"path": "draft.md", "line": 1, "body": "/zoo reject this"}]}
    value = review if post_type == "review" else command
    assert (
        run_post_spec(project, build_post_spec(post_type), value, pull=gate_pull.number, run="r2").status == "completed"
    )
    assert project.sync_run("r1").consumed_signal_ids == set()
    fake_github.alice.request_changes(gate_pull, "Say more.")
    assert [note.text for note in project.sync_run("r1").tasks["draft"].notes] == ["Say more."]


@pytest.mark.parametrize(
    ("post_type", "value"),
    [("comment", " \n"), ("labels", []), ("issues", []), ("review", {"body": "", "comments": []})],
)
def test_empty_input_posts_nothing(github_project, fake_github, pull, post_type, value):
    state = run_post_spec(github_project, build_post_spec(post_type), value, pull=pull.number)
    assert (state.status, state.posts) == ("completed", {})
    assert all("/actions/" in request.path for request in fake_github.write_requests)


def test_condition_can_read_another_artifact(github_project, issue):
    spec = build_post_spec("comment", when="artifacts.verdict.is_spam == false")
    spec["artifacts"]["verdict"] = {"path": "verdict.json", "deliver": False}
    spec["stages"]["judge"] = {"run": 'cp "$HOME/inputverdict" verdict.json', "outputs": ["verdict"]}
    for run, is_spam in (("r1", True), ("r2", False)):
        set_post_input(github_project, {"is_spam": is_spam}, "verdict")
        run_post_spec(github_project, spec, f"Reply of {run}.", issue=issue.number, run=run)
    assert ["Reply of r2." in comment.body for comment in issue.comments] == [True]


@pytest.mark.parametrize("post_type", VALUES_BY_POST_TYPE)
def test_local_run_prints_the_post_once(project, post_type):
    set_post_input(project, VALUES_BY_POST_TYPE[post_type])
    project.write_spec(build_post_spec(post_type))
    expected_text = {"comment": "the **report**", "labels": "- bug", "issues": "- Second", "review": "app.py:20: Use"}
    output = project.run_cli("run", "flow", "--id", "r1").stderr
    assert expected_text[post_type] in output and "would post" in output
    assert expected_text[post_type] not in project.run_cli("rerun", "r1", "send").stderr


@pytest.mark.parametrize(
    ("post_type", "remedy"), [("comment", "--issue NUMBER or --pull NUMBER"), ("review", "--pull NUMBER")]
)
def test_post_without_a_target_is_refused_with_the_remedy(github_project, post_type, remedy):
    with pytest.raises(Refused, match=remedy):
        run_post_spec(github_project, build_post_spec(post_type), VALUES_BY_POST_TYPE[post_type])


def test_failure_opens_a_tracking_issue_and_recovery_closes_it(github_project, fake_github, issue):
    assert run_post_spec(github_project, build_post_spec("comment"), issue=issue.number).status == "failed"
    tracking_issue = fake_github.issues[-1]
    assert tracking_issue.labels == ["zoo"] and "@alice" in tracking_issue.comments[0].body
    assert [comment.body[0] for comment in issue.comments] == ["❌"]
    set_post_input(github_project, "Thanks.")
    fake_github.alice.post_comment(tracking_issue, "/zoo rerun write")
    github_project.sync_run()
    assert [comment.body[0] for comment in issue.comments] == ["❌", "<", "✅"]
    assert tracking_issue.state == "closed" and f"#issuecomment-{issue.comments[1].id})" in tracking_issue.body


def test_question_opens_a_tracking_issue(github_project, fake_github, fake_model, issue):
    github_project.environ |= fake_model.environ
    fake_model.script = [make_model_response(make_tool_call("ask_user", question="Which tone?"))]
    run_post_spec(github_project, build_post_spec("comment", {"role": "writer"}), issue=issue.number)
    assert "Which tone?" in fake_github.issues[-1].comments[0].body and issue.comments == []


def test_running_engine_finds_a_cancellation_on_a_new_tracking_issue(github_project, issue):
    start_post_run(github_project, build_post_spec("comment"), issue=issue.number)
    state = github_project.read_state()
    with github_project.open_zoo() as zoo:
        forge = zoo.forge_provider.open_forge("r1")
        assert forge.read_signals(state) == []
        github_project.send_command("cancel", by="bob")
        assert [signal.kind for signal in forge.read_signals(state)] == ["cancel"]


def test_gate_shows_the_post_and_only_the_approved_edit_is_posted(github_project, fake_github, issue):
    run_post_spec(github_project, build_post_spec("comment", {"gate": "check"}), "Hi **@bob**.", issue=issue.number)
    gate_pull = fake_github.get_pull("zoo/r1/gate/write")
    rendered = RenderedMarkdown(gate_pull.body)
    assert f"send posts reply.md as a comment on issue #{issue.number}:\n\nHi @bob." in rendered.visible_text
    assert f"{fake_github.web_url}/issues/{issue.number}" in rendered.links and "@bob" not in gate_pull.body
    assert not any("Hi" in comment.body for comment in issue.comments)
    fake_github.alice.commit_files(gate_pull.branch, {"reply.md": "Hello."})
    github_project.sync_run()
    fake_github.alice.merge(gate_pull)
    assert github_project.sync_run().status == "completed"
    assert sum("Hello." in comment.body for comment in issue.comments) == 1 and fake_github.pulls == [gate_pull]


def test_approval_that_the_forge_does_not_confirm_posts_nothing(github_project, fake_github, issue):
    spec = build_post_spec("labels", {"gate": "check"}) | {"pace": "step"}
    run_post_spec(github_project, spec, ["bug"], issue=issue.number)
    gate_pull = fake_github.get_pull("zoo/r1/gate/write")
    approval = fake_github.alice.post_comment(gate_pull, "/zoo approve")
    github_project.sync_run()
    gate_pull.comments.remove(approval)
    state = github_project.send_command("continue", by="alice")
    assert "it was not started" in state.tasks["send"].reason and issue.labels == []
