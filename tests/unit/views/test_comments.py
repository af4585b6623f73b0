"""Tests the comments and thread replies that the forge view contains."""

import re

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.rules.gate_lifecycle import build_approval_event
from gitflow_zoo.core.values import Note, NoteAnswer
from tests.support.rendered_markdown import RenderedMarkdown
from tests.support.run_state_builder import CHAPTERS_SPEC, REPOSITORY_WEB_URL, build_letter_spec

GATE_BRANCH = "zoo/r1/gate/draft"


def make_line_note(text, thread):
    return Note(text=text, path="letter.md", line=2, thread=thread)


def build_second_round(run_builder_factory, text="Dear you,\non Monday.\n"):
    """Return a run whose draft was rejected with five notes and rewritten as `text`, but not yet proposed again."""
    run = run_builder_factory(build_letter_spec()).advance_to_gate()
    line_notes = [make_line_note(f"Note {index}", f"t{index}") for index in range(4)]
    run.reject_gate("draft", Note(text="Warmer."), *line_notes)
    answers = (
        NoteAnswer(note=1, outcome="declined", text="It is a legal notice.", changed=True),
        NoteAnswer(note=2, outcome="done", text="Named the day.", changed=True),
        NoteAnswer(note=3, outcome="done", changed=False),
        NoteAnswer(note=4, outcome="declined", text="Untrue.", changed=False),
        NoteAnswer(note=5, outcome="unanswered", changed=False),
    )
    return run.finish_task("draft", {"letter.md": text}, answers=answers)


def test_each_thread_reply_has_author_answer_and_line_change_check(run_builder_factory):
    comments = build_second_round(run_builder_factory).propose_gate("draft").render_forge_view().comments
    reply_by_thread = {
        comment.thread: RenderedMarkdown(comment.text).visible_text for comment in comments if comment.thread
    }
    assert reply_by_thread == {
        "t0": "✅ Done. Named the day. These lines changed.",
        "t1": "✅ Done. ⚠️ These lines did not change.",
        "t2": "🚫 Declined. Untrue. These lines did not change.",
        "t3": "❔ Not answered. These lines did not change.",
    }


def test_no_comment_is_posted_before_new_round_is_proposed(run_builder_factory):
    assert build_second_round(run_builder_factory).render_forge_view().comments == ()


def test_round_comment_links_diff_answers_general_notes_and_requests_review(run_builder_factory):
    run = build_second_round(run_builder_factory)
    previous_head = run.latest_pull_request.head
    comments = run.propose_gate("draft").render_forge_view().comments
    (comment,) = [comment for comment in comments if not comment.thread]
    rendered = RenderedMarkdown(comment.text)
    assert rendered.links == [f"{REPOSITORY_WEB_URL}/compare/{previous_head}...{run.latest_pull_request.head}"]
    assert "@ann Round 2 is ready. Please review again." in rendered.visible_text
    assert re.search(r"Warmer\.\s+🚫 Declined\. It is a legal notice\.", rendered.visible_text)
    assert "5 notes: 2 done, 2 declined, 1 not answered." in rendered.visible_text
    assert "<ins>on Monday.</ins>" in comment.text
    assert comment.branch == GATE_BRANCH
    assert (run.latest_pull_request.review_request_seq, run.latest_pull_request.reviewers) == (run.state.seq, ("ann",))
    assert rendered.links[0] in RenderedMarkdown(run.latest_pull_request.body).links


def test_unchanged_round_is_reported_as_unchanged(run_builder_factory):
    run = build_second_round(run_builder_factory, "Dear you,\nsoon.\n")
    comments = run.propose_gate("draft").render_forge_view().comments
    assert "Nothing changed since the last round." in RenderedMarkdown(comments[-1].text).visible_text


def test_change_summary_compares_with_previous_proposal_and_names_editor(run_builder_factory):
    run = run_builder_factory(build_letter_spec()).advance_to_gate()
    first_head = run.latest_pull_request.head
    edited_outputs = {"draft": run.store_outputs("draft", {"letter.md": "Hi"})}
    run.apply_events(ev.GateEdited(gate="draft", head="e" * 40, outputs=edited_outputs, by="bob"))
    body_text = RenderedMarkdown(run.latest_pull_request.body).visible_text
    assert "Changed since it was proposed: letter.md. It was edited by bob." in body_text
    run.reject_gate("draft").finish_task("draft", {"letter.md": "Hi"}).propose_gate("draft")
    for rendered in map(RenderedMarkdown, (run.render_forge_view().comments[-1].text, run.latest_pull_request.body)):
        assert "Changed since the last round: letter.md. It was edited by bob." in rendered.visible_text
        assert f"{REPOSITORY_WEB_URL}/compare/{first_head}...{run.latest_pull_request.head}" in rendered.links


def test_comments_are_independent_of_event_batching(run_builder_factory):
    run = build_second_round(run_builder_factory).propose_gate("draft")
    earlier_comments, published_seq = run.render_forge_view().comments, run.state.seq
    run.reject_gate("draft", make_line_note("Note 0", "t0"))
    run.finish_task("draft", {"letter.md": "3"}, answers=(NoteAnswer(note=6, outcome="done"),)).propose_gate("draft")
    all_comments = run.render_forge_view().comments
    assert earlier_comments + run.render_forge_view(published_seq).comments == all_comments
    assert len({comment.key for comment in all_comments}) == len(all_comments) == 7
    assert all(re.fullmatch(r"[a-z0-9-]+", comment.key) for comment in all_comments)
    assert run.render_forge_view(run.state.seq).comments == ()


def test_note_routed_upstream_is_answered_in_original_thread(run_builder_factory):
    run = run_builder_factory(build_letter_spec({"on_reject": "facts"})).advance_to_gate()
    run.reject_gate("draft", make_line_note("Wrong.", "t"), target_tasks=("facts",))
    run.finish_task("facts", {"facts.md": "y"}, answers=(NoteAnswer(note=1, outcome="done", text="Looked it up."),))
    reply, comment = run.finish_task("draft", {"letter.md": "y"}).propose_gate("draft").render_forge_view().comments
    assert (reply.thread, comment.branch) == ("t", GATE_BRANCH)
    assert "Looked it up." in reply.text


def test_note_routed_to_several_tasks_gets_one_reply(run_builder_factory):
    run = (
        run_builder_factory(CHAPTERS_SPEC)
        .expand_stage("draft", "ab")
        .finish_task("draft/a", {"a.md": "1"})
        .finish_task("draft/b", {"b.md": "1"})
    )
    run.propose_gate("draft").reject_gate("draft", make_line_note("Shorter.", "t"), tasks=("draft/a", "draft/b"))
    run.finish_task("draft/a", {"a.md": "1"}, answers=(NoteAnswer(note=1, outcome="declined", text="Short already."),))
    run.finish_task("draft/b", {"b.md": "2"}, answers=(NoteAnswer(note=1, outcome="done", text="Halved."),))
    reply, comment = run.propose_gate("draft").render_forge_view().comments
    assert "draft/a (declined): Short already.\ndraft/b (done): Halved." in RenderedMarkdown(reply.text).visible_text
    assert "Changed since the last round: b.md." in RenderedMarkdown(comment.text).visible_text


def test_reopened_gate_shows_reason_on_both_pull_requests(run_builder_factory):
    run = run_builder_factory(build_letter_spec()).advance_to_gate()
    run.apply_events(
        ev.GateClosed(gate="draft", by="eve", signal="merge-1", reason="It was merged, but eve may not decide")
    )
    view = run.propose_gate("draft", f"{GATE_BRANCH}.2").render_forge_view()
    pull_request_states = [(pull_request.branch, pull_request.is_open) for pull_request in view.pull_requests]
    assert pull_request_states == [(GATE_BRANCH, False), (f"{GATE_BRANCH}.2", True)]
    assert [comment.branch for comment in view.comments] == [GATE_BRANCH]
    assert "eve may not decide" in view.comments[0].text
    assert "This gate was reopened: It was merged, but eve may not decide." in view.pull_requests[1].body


def test_commands_are_acknowledged_and_refusals_and_typos_get_replies(run_builder_factory):
    run = run_builder_factory(build_letter_spec()).apply_events(
        ev.SignalIgnored(kind="sync", signal="c1"),
        ev.SignalIgnored(kind="continue", signal="c2", reason="It is not paused."),
        ev.SignalIgnored(kind="help", signal="c3", reason="Did you mean /zoo approve?"),
        ev.RunCancelled(signal="c4"),
    )
    view = run.render_forge_view()
    assert view.acknowledged_signal_ids == ("c1", "c4")
    refusal_reply, typo_reply = view.comments
    assert refusal_reply.signal == "c2"
    assert RenderedMarkdown(refusal_reply.text).visible_text == "Nothing was changed. It is not paused."
    assert typo_reply.signal == "c3"
    assert "Did you mean /zoo approve?" in typo_reply.text
    assert "/zoo rerun TASK" in typo_reply.text


def test_escalation_mentions_members_of_escalation_role(run_builder_factory):
    spec = build_letter_spec({"timeout": "1h", "on_timeout": "escalate", "escalate_to": "chief"}, members=["ann"])
    run = run_builder_factory(spec).advance_to_gate()
    (comment,) = run.apply_events(ev.GateEscalated(gate="draft", role="chief")).render_forge_view().comments
    assert (comment.branch, run.latest_pull_request.reviewers) == (GATE_BRANCH, ("cy", "ann"))
    assert "@cy " in comment.text


def test_reply_formats_commands_as_code_and_uses_slash_form_where_available(run_builder_factory):
    run = run_builder_factory(build_letter_spec()).apply_events(
        ev.SignalIgnored(kind="deny", signal="c", reason="See `zoo status r1`, or `zoo sync r1`.")
    )
    assert run.render_forge_view().comments[0].text.endswith("See `zoo status r1`, or `/zoo sync`.")


def test_round_proposed_after_merge_is_neither_announced_nor_shown_as_approved(run_builder_factory):
    run = build_second_round(run_builder_factory)
    review = run.state.gates["draft"]
    first_head, approval = review.head, build_approval_event(run.state, review, "merge", [], by="bob")
    view = run.propose_gate("draft").apply_events(approval).render_forge_view()
    (comment,), (pull_request,) = view.comments, view.pull_requests
    assert all("They are not included." in text for text in (comment.text, pull_request.body))
    assert f"{REPOSITORY_WEB_URL}/blob/{first_head}/letter.md" in RenderedMarkdown(pull_request.body).links
    assert "round 1" in pull_request.body


def test_deferred_rejection_comment_suggests_rerun_command(run_builder_factory):
    run = run_builder_factory(build_letter_spec({"max_rounds": 1})).advance_to_gate()
    (comment,) = run.reject_gate("draft", is_deferred=True).render_forge_view().comments
    assert "`/zoo rerun draft`" in comment.text


def test_failure_comment_on_gate_has_cause_output_and_rerun_command(run_builder_factory):
    run = run_builder_factory(build_letter_spec()).advance_to_gate().reject_gate("draft").start_task("draft")
    output = "".join(f"line {number}\n" for number in range(100))
    run.apply_events(ev.TaskFailed(task="draft", reason="it exited with 3", captured_output=output))
    view = run.render_forge_view()
    assert [comment.branch for comment in view.comments] == [GATE_BRANCH]
    expected_fragments = ("draft failed: it exited with 3.", "line 99", "`/zoo rerun draft`")
    for text in (view.comments[0].text, view.body):
        assert all(fragment in text for fragment in expected_fragments)
        assert "line 1\n" not in text


def test_failure_comments_are_limited_in_number(run_builder_factory):
    item_names = [f"c{number}" for number in range(100)]
    run = run_builder_factory(CHAPTERS_SPEC).expand_stage("draft", item_names)
    for name in item_names:
        run.start_task(f"draft/{name}").apply_events(ev.TaskFailed(task=f"draft/{name}", reason="no"))
    assert len(run.render_forge_view().comments) == 5
    assert "95 more failed." in run.render_forge_view().body


def test_triggering_issue_gets_start_and_completion_comments(run_builder_factory):
    run = run_builder_factory(build_letter_spec(), trigger="issue", issue={"number": 7}).complete_run()
    comments = run.render_forge_view().comments
    assert [comment.issue for comment in comments] == [7, 7]
    assert "has started" in comments[0].text
    assert "is complete" in comments[1].text


def test_loop_note_is_not_counted_as_reviewer_note(run_builder_factory):
    run = run_builder_factory(build_letter_spec()).advance_to_gate().reject_gate("draft", Note(text="Shorter."))
    run.finish_task("draft", {"letter.md": "2"}, answers=(NoteAnswer(note=1, outcome="done"),))
    run.apply_events(
        ev.ReworkRequested(tasks=("draft",), cause="loop", notes=(Note(text="1 test failed"),), origin=("draft",))
    )
    run.finish_task("draft", {"letter.md": "3"}, answers=(NoteAnswer(note=2, outcome="unanswered"),))
    run.propose_gate("draft")
    assert "1 note: 1 done." in run.render_forge_view().comments[0].text
