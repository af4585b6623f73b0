"""Tests that every view renders every intermediate state of a run that the real engine produced."""

from gitflow_zoo.core.reducers.run_events import apply_event, replay_events
from gitflow_zoo.core.values import Note
from gitflow_zoo.views import terminal
from gitflow_zoo.views.event_log import format_log_entry
from gitflow_zoo.views.markdown.file_preview import ContentReader
from gitflow_zoo.views.markdown.forge_view import build_forge_view
from gitflow_zoo.views.status_json import build_status_json
from tests.support.rendered_markdown import RenderedMarkdown
from tests.support.run_state_builder import diff_whole_files

SPEC = """
params: {parts: {type: string, default: "a b c"}}
artifacts: {part: "parts/{{ key }}.md", book: book/}
gates:
  each: {per_item: true, on_deny: skip}
  whole: {max_rounds: 2, on_deny: cleanup}
stages:
  write:
    foreach: params.parts | split
    outputs: [part]
    gate: each
    run: echo "$ZOO_KEY $ZOO_ROUND" > "$ZOO_OUTPUT_PART"
  bind: {inputs: [part], outputs: [book], run: 'mkdir -p book; cat $ZOO_INPUT_PART > book/all.md'}
  sign: {inputs: [book], gate: whole}
  cleanup: {run: "true"}
"""


def test_views_render_after_each_event_without_duplicate_comments_or_stale_pull_requests(project):
    project.run_spec(SPEC)
    project.send_command("reject", "write/a", comments=[Note(text="Why?", path="parts/a.md", line=1, thread="t")])
    project.send_command("deny", "write/b")
    project.send_command("rerun", "write/a", params={"parts": "a b"})
    project.send_command("approve", "write/a")
    for _ in range(2):
        project.send_command("reject", "sign", "Again.")
    project.write_spec({"stages": {"other": {"run": "true"}}}, "corrected")
    start_event, *events = project.send_command("rerun", "other", spec="corrected").events

    state, is_open_by_branch, comment_keys = replay_events([start_event]), {}, []
    for event in events:
        apply_event(state, event)
        view = build_forge_view(
            state,
            state.seq - 1,
            repository_url="https://forge.test/a/b",
            content_reader=ContentReader(str.encode, diff_whole_files, lambda _: (), lambda *_: False),
        )
        is_open_by_branch |= {pull_request.branch: pull_request.is_open for pull_request in view.pull_requests}
        comment_keys += [comment.key for comment in view.comments]
        assert not any(RenderedMarkdown(item.body).open_tags for item in (view, *view.pull_requests))
        open_gate_branches = {branch for branch, is_open in is_open_by_branch.items() if is_open and "/gate/" in branch}
        assert open_gate_branches == {review.branch for review in state.gates.values()}
        assert "zoo " in terminal.render_run_status(state, "zoo")
        assert build_status_json(state)["tasks"].keys() == state.tasks.by_id.keys()
        assert format_log_entry(event).count("\x1b") == 2

    assert state.status == "completed"
    assert len(comment_keys) == len(set(comment_keys))
    # Two rejections and a rerun each started a round. The last rejection was deferred by `max_rounds`.
    key_prefixes = [key.partition("-")[0] for key in comment_keys if not key.startswith("event")]
    assert key_prefixes == ["answer", *["round"] * 3]
