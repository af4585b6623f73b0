"""Tests the body, commit status and file previews of a gate's pull request."""

import json
import re

import pytest

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.rules.gate_lifecycle import build_approval_event
from gitflow_zoo.core.values import Note, NoteAnswer, Usage
from gitflow_zoo.views.blockers import list_blockers
from gitflow_zoo.views.event_log import format_event_headline
from gitflow_zoo.views.markdown.file_preview import render_file_diff, render_file_preview
from tests.support.rendered_markdown import INJECTION_PAYLOAD, RenderedMarkdown, assert_no_injection
from tests.support.run_state_builder import CHAPTERS_SPEC, REPOSITORY_WEB_URL, build_letter_spec


def get_introduction_text(pull_request):
    """Return the visible text of the body of `pull_request`, up to its first section heading."""
    return RenderedMarkdown(pull_request.body.partition("###")[0]).visible_text


def test_introduction_states_approvers_deadline_and_effect_of_each_action(run_builder_factory):
    spec = build_letter_spec({"timeout": "2d"}, send={"once": True}, members=["ann", "bob", "eve@example.test"])
    run = run_builder_factory(spec).advance_to_gate()
    text = get_introduction_text(run.latest_pull_request)
    assert "An AI agent wrote this in the step draft of the workflow “Letter”" in text
    assert "ann, bob or eve@example.test, by Wed 03 Mar 2027, 09:30 UTC. After that it is denied." in text
    assert "Merge to approve. Next comes send. ⚠️ That cannot be undone." in text
    assert "Request changes in a review, or comment /zoo reject NOTES, to have draft redone" in text
    assert "Close to deny. Nothing is built on this work, and the run fails." in text
    assert (run.latest_pull_request.base, run.latest_pull_request.reviewers) == ("zoo/r1/main", ("ann", "bob"))


@pytest.mark.parametrize(
    ("spec", "expected_text"),
    [
        (build_letter_spec({"quorum": 2}), "merge once 2 people agree"),
        (build_letter_spec({"lock": True}), "The files are then locked"),
        (build_letter_spec({"on_reject": "facts"}), "to have facts redone"),
        (build_letter_spec({"on_deny": "skip"}), "The run goes on without this work"),
        (build_letter_spec({"max_rounds": 1}), "nothing re-runs"),
        (build_letter_spec({"timeout": "1h", "on_timeout": "approve"}), "approved without you"),
        (
            build_letter_spec({"timeout": "1h", "on_timeout": "escalate", "escalate_to": "chief"}),
            "goes to the role chief",
        ),
        (build_letter_spec(pace="step"), "when someone comments /zoo continue"),
    ],
)
def test_introduction_reflects_gate_settings(run_builder_factory, spec, expected_text):
    pull_request = run_builder_factory(spec).advance_to_gate().latest_pull_request
    assert expected_text in get_introduction_text(pull_request)
    default_pull_request = run_builder_factory(build_letter_spec()).advance_to_gate().latest_pull_request
    assert expected_text not in get_introduction_text(default_pull_request)


@pytest.mark.parametrize(
    ("send_stage_keys", "is_warning_expected"), [({}, True), ({"gate": "last"}, False), ({"gate": "maybe"}, True)]
)
def test_downstream_irreversible_stage_is_named_unless_unconditional_gate_precedes_it(
    run_builder_factory, send_stage_keys, is_warning_expected
):
    spec = build_letter_spec(send={"outputs": ["mail"], **send_stage_keys})
    spec["artifacts"]["mail"] = "mail.txt"
    spec["gates"] |= {name: {"when": "false"} if name == "maybe" else {} for name in send_stage_keys.values()}
    spec["stages"]["post"] = {"run": "true", "inputs": ["mail"], "once": True}
    text = get_introduction_text(run_builder_factory(spec).advance_to_gate().latest_pull_request)
    assert ("This leads to post, which cannot be undone" in text) == is_warning_expected


def test_body_has_permalinks_and_cost(run_builder_factory):
    run = run_builder_factory(build_letter_spec()).apply_events(
        ev.UsageRecorded(task="draft", round=1, usage=Usage(calls=1, input_tokens=900, usd=0.25))
    )
    pull_request = run.advance_to_gate(summary="Kept it short.").latest_pull_request
    rendered = RenderedMarkdown(pull_request.body)
    assert {
        f"{REPOSITORY_WEB_URL}/blob/{pull_request.head}/letter.md",
        f"{REPOSITORY_WEB_URL}/blob/{'1' * 40}/facts.md",
    } <= set(rendered.links)
    assert "Kept it short." in rendered.visible_text
    assert "round 1 · cost so far: $0.25 (900 tokens)" in rendered.visible_text
    assert '"draft<br>you are here"' in pull_request.body


def test_unrelated_task_events_leave_pull_request_unchanged(run_builder_factory):
    spec = build_letter_spec()
    spec["stages"]["aside"] = {"run": "true"}
    run = run_builder_factory(spec).advance_to_gate()
    original_pull_request = run.latest_pull_request
    run.apply_events(ev.UsageRecorded(task="aside", round=1, usage=Usage(calls=1, usd=1))).finish_task("aside")
    assert run.latest_pull_request == original_pull_request


def test_commit_status_succeeds_only_if_any_merge_would_approve_gate(run_builder_factory):
    run = run_builder_factory(build_letter_spec()).advance_to_gate()
    assert run.latest_pull_request.commit_status.state == "success"

    run = run_builder_factory(build_letter_spec(members=["ann"])).advance_to_gate()
    assert run.latest_pull_request.commit_status.state == "pending"

    run = run_builder_factory(build_letter_spec({"quorum": 2}, members=["ann", "bob", "cy"])).advance_to_gate()
    pull_request = run.cast_vote("draft", "ann").latest_pull_request
    assert (pull_request.commit_status.state, pull_request.reviewers) == ("pending", ("bob", "cy"))
    assert pull_request.commit_status.description == "Needs 1 approval from bob or cy."
    assert run.cast_vote("draft", "bob").latest_pull_request.commit_status.state == "success"
    assert run.reject_gate("draft").latest_pull_request.commit_status.state == "pending"


def test_invalid_edit_fails_commit_status_and_comment_gives_location(run_builder_factory):
    run = run_builder_factory(build_letter_spec()).advance_to_gate()
    run.apply_events(ev.GateEdited(gate="draft", head="e" * 40, problems=("letter.md:3: /title is missing",)))
    (comment,) = run.render_forge_view().comments
    assert (run.latest_pull_request.commit_status.state, run.latest_pull_request.head) == ("failure", "e" * 40)
    assert comment.branch == "zoo/r1/gate/draft"
    assert "letter.md:3: /title is missing" in RenderedMarkdown(comment.text).visible_text


def test_human_task_shows_prompt_and_links_editor(run_builder_factory):
    spec = build_letter_spec(draft={"role": "editor"})
    del spec["stages"]["draft"]["gate"], spec["gates"]
    pull_request = run_builder_factory(spec).advance_to_gate(summary="Answer every question.").latest_pull_request
    rendered = RenderedMarkdown(pull_request.body)
    assert pull_request.title.startswith("Your turn: draft")
    assert "Answer every question." in rendered.visible_text
    assert f"{REPOSITORY_WEB_URL}/edit/zoo/r1/gate/draft/letter.md" in rendered.links
    assert "Request changes" not in rendered.visible_text


def test_human_task_renders_prompt_code_and_its_submission_is_not_reported_as_approval(run_builder_factory):
    prompt = (
        "Run `zoo show`:\n\n```sh\nzoo show r1 quiz > q.json\n```\n"
        f"{INJECTION_PAYLOAD}\n```\n{INJECTION_PAYLOAD}\n```\n`{INJECTION_PAYLOAD}`"
    )
    run = run_builder_factory(build_letter_spec(draft={"role": "editor"})).advance_to_gate(summary=prompt)
    assert "> Run `zoo show`" in run.latest_pull_request.body
    assert "\n```text\nzoo show r1 quiz > q.json\n```\n" in run.latest_pull_request.body
    assert all(link.startswith(REPOSITORY_WEB_URL) for link in assert_no_injection(run.latest_pull_request.body).links)
    submission_event = build_approval_event(run.state, run.state.gates["draft"], "merge", [], by="ann")
    assert format_event_headline(submission_event) == "ann submitted draft by merging"
    run.apply_events(
        submission_event,
        ev.ManualEditReverted(paths=("letter.md",), reason="draft has not been approved", commit="d" * 40),
    )
    run.apply_events(ev.TaskSubmitted(task="draft")).propose_gate("draft", "zoo/r1/gate/draft.2")
    assert run.render_forge_view().comments == ()
    assert "### What was asked\n\n> Run `zoo show`" in run.latest_pull_request.body


def test_diagram_marks_upstream_stages_as_done(run_builder_factory):
    body = run_builder_factory(build_letter_spec()).advance_to_gate().latest_pull_request.body
    diagram = body.partition("```mermaid")[2]
    assert re.findall(r":::(\w+)", diagram) == ["done", "waiting", "pending"]


def test_gate_with_quorum_requests_no_more_votes(run_builder_factory):
    run = run_builder_factory(build_letter_spec()).advance_to_gate().cast_vote("draft", "ann")
    (blocker,) = list_blockers(run.state)
    assert "Approved by ann; that is enough to merge it." in blocker.details


def test_closed_review_is_listed_until_published(run_builder_factory):
    run = run_builder_factory(build_letter_spec()).advance_to_gate()
    published_seq = run.state.seq
    (closed_pull_request,) = run.approve_gate("draft").render_forge_view(published_seq).pull_requests
    assert not closed_pull_request.is_open
    assert "Approved by ann" in get_introduction_text(closed_pull_request)
    assert run.render_forge_view(run.state.seq).pull_requests == ()


def test_cancellation_closes_pull_requests_and_tracking_issue(run_builder_factory):
    run = run_builder_factory(build_letter_spec()).advance_to_gate()
    view = run.apply_events(ev.RunCancelled(by="ann")).render_forge_view(run.state.seq - 1)
    assert [view.is_open, *(pull_request.is_open for pull_request in view.pull_requests)] == [False, False]


def test_oversized_text_is_truncated_to_github_limit_with_link_to_remainder(run_builder_factory):
    item_names = [f"c{number}" for number in range(300)]
    run = run_builder_factory(CHAPTERS_SPEC).expand_stage("draft", item_names)
    for name in item_names:
        run.finish_task(f"draft/{name}", {f"{name}.md": "<&日> " * 3000}, summary="<" * 9000)
    notes = [Note(text=f"{index}" + "&" * 500) for index in range(99)]
    run.propose_gate("draft").reject_gate("draft", *notes, tasks=("draft/c0",))
    answers = tuple(NoteAnswer(note=index + 1, outcome="done", text="&" * 5000) for index in range(99))
    view = run.finish_task("draft/c0", {"c0.md": "new"}, answers=answers).propose_gate("draft").render_forge_view()
    for text in (view.body, view.pull_requests[0].body, view.comments[0].text):
        assert len(text.encode()) < 65_000
        assert not RenderedMarkdown(text).open_tags
    assert "The rest is here." in RenderedMarkdown(view.pull_requests[0].body).visible_text
    assert "The rest is here." in RenderedMarkdown(view.comments[0].text).visible_text
    assert "you are here" in view.pull_requests[0].body


def test_untrusted_text_is_escaped_in_all_bodies_comments_and_titles(run_builder_factory):
    text = INJECTION_PAYLOAD
    spec = build_letter_spec(draft={"name": text}, name=text, description=text, params={"topic": {"type": "string"}})
    spec["artifacts"]["letter"] = {"path": "letter.md", "description": text}
    run = run_builder_factory(spec, params={"topic": text}, by=text, issue={"number": 7})
    run.advance_to_gate(text, summary=text, dropped=(text,))
    run.apply_events(ev.GateRejected(gate="draft", tasks=("draft",), by=text, signal="s"))
    notes = Note(text=text, path=text, line=1), Note(text=text, thread="t")
    run.apply_events(ev.ReworkRequested(tasks=("draft",), cause="rejection", notes=notes, origin=("draft",)))
    answers = tuple(NoteAnswer(note=number, outcome="done", text=text) for number in (1, 2))
    files = {"letter.md": text + "!", "a [b](c) @x #1.json": json.dumps({text: [text]}), "x.py": text}
    run.finish_task("draft", files, answers=answers, summary=text).propose_gate("draft").cast_vote("draft", text)
    run.apply_events(
        ev.GateEdited(gate="draft", head="e" * 40, problems=(text,)), ev.SignalIgnored(kind="help", reason=text)
    )
    invalid_edit_view = run.render_forge_view()
    run.apply_events(ev.GateClosed(gate="draft", reason=text, signal="s2")).propose_gate("draft", "zoo/r1/gate/draft.2")
    reopened_view = run.render_forge_view()
    run.approve_gate("draft").apply_events(ev.ManualEditReverted(paths=(text,), reason=text, commit="d" * 40))
    run.start_task("send").apply_events(ev.TaskFailed(task="send", reason=text, captured_output=text))
    failed_view = run.render_forge_view()
    run.apply_events(ev.BranchPublished(branch="zoo/r1/main", head="c" * 40), ev.RunEnded(status="completed"))
    completed_view = run.render_forge_view()
    for view in (invalid_edit_view, reopened_view, failed_view, completed_view):
        pull_request_bodies = [pull_request.body for pull_request in view.pull_requests]
        for markdown in (view.body, *pull_request_bodies, *(comment.text for comment in view.comments)):
            assert all(link.startswith(REPOSITORY_WEB_URL) for link in assert_no_injection(markdown).links)
        for title in (view.title, *(pull_request.title for pull_request in view.pull_requests)):
            assert not any(fragment in title for fragment in ("@octocat", "#12", "\n", "\x1b"))


def test_json_with_byte_order_mark_is_previewed_as_outline():
    content = json.dumps({"questions": [{"ask": "Why?", "options": ["a", "b"], "points": 2}]}).encode()
    preview = render_file_preview("quiz.JSON", b"\xef\xbb\xbf" + content, None)
    assert preview.split("\n") == [
        "- **questions**:",
        "  1. **ask**: Why?",
        "     - **options**:",
        "       - a",
        "       - b",
        "     - **points**: 2",
    ]


@pytest.mark.parametrize("content", [b"{broken", b"[" * 5000 + b"]" * 5000, b"7"])
def test_invalid_deep_or_scalar_json_is_previewed_as_code_block(content):
    assert RenderedMarkdown(render_file_preview("a.json", content, None)).tags[:2] == ["pre", "code"]


def test_binary_files_have_no_preview_and_mermaid_files_are_shown_as_text():
    assert render_file_preview("a.png", b"\x89PNG\0", None) == render_file_preview("a/", None, None) == ""
    assert render_file_preview("a.mermaid", b"graph TD", None).startswith("```text")


def test_diff_is_by_word_for_prose_and_by_line_for_code():
    old_content, new_content = b"Title\nIt ships soon to all.\n", b"Title\r\nIt ships on Monday to all.\r\n"
    prose_diff = render_file_diff("a.md", old_content, new_content, None)
    assert prose_diff == "- line 2: It ships <del>soon</del> <ins>on Monday</ins> to all."
    code_diff = render_file_diff("a.py", old_content, new_content, None)
    assert "\n-It ships soon to all.\n+It ships on Monday to all.\n" in code_diff
