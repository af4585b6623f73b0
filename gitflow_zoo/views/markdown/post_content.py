"""Render the input of a `post` stage as the forge receives it, and as a gate's reviewer previews it."""

from collections.abc import Iterator
from typing import Any

from gitflow_zoo.core.posts import LineCommentView, PostView
from gitflow_zoo.core.rules.posting import find_post_target
from gitflow_zoo.core.state.run_state import GateReview, State
from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.artifact_content import parse_post_input
from gitflow_zoo.spec.model import Post
from gitflow_zoo.views.escaping import escape_markdown, escape_title, format_code_span
from gitflow_zoo.views.markdown import elements
from gitflow_zoo.views.markdown.file_preview import ContentReader
from gitflow_zoo.views.post_summary import describe_post_destination
lazy from gitflow_zoo.views.markdown.sanitizer import sanitize_markdown

MAX_PREVIEW_FILE_COUNT = 10


def render_post_views(post: Post, value: Any) -> list[PostView]:
    """Return what `post` publishes for the validated `value`, without keys and attribution. It may be nothing."""
    if post.type == "labels":
        return [PostView(kind="label", title=label) for label in value]
    if post.type == "issues":
        return [
            PostView(kind="issue", title=escape_title(issue["title"], 256), body=_sanitize_body(issue))
            for issue in value
        ]
    if post.type == "comment":
        view = PostView(kind="comment", body=sanitize_markdown(value))
    else:
        line_comments = tuple(
            LineCommentView(path=comment["path"], line=int(comment["line"]), body=body)
            for comment in value.get("comments", ())
            if (body := _sanitize_body(comment))
        )
        view = PostView(kind="review", body=_sanitize_body(value), line_comments=line_comments)
    return [view] if view.body or view.line_comments else []


def _sanitize_body(fields: dict[str, Any]) -> str:
    return sanitize_markdown(fields.get("body", ""))


def add_attribution(state: State, body: str) -> str:
    """Return `body` after a line that names the run. Many bots read a command only at the start of a comment."""
    title = escape_markdown(state.workflow.title, 60)
    return f"<sub>From zoo run {format_code_span(state.run)} of “{title}”</sub>\n\n{body}".rstrip("\n")


def render_post_previews(state: State, review: GateReview, content_reader: ContentReader) -> Iterator[str]:
    """Yield the blocks that show what later stages would post of the files in the open `review`, and where."""
    if review.outcome or review.validation_errors or review.is_human_submission:
        return
    files = [
        (name, stage.post, path, entry)
        for name, stage in state.workflow.stages.items()
        if stage.post and review.stage in state.tasks.get_ancestor_stages(name)
        for submission in review.submissions.values()
        for path, entry in submission.outputs.get(stage.post.artifact, {}).items()
    ]
    if files:
        yield "### What will be posted"
    for stage_name, post, path, entry in files[:MAX_PREVIEW_FILE_COUNT]:
        target = None if post.target else find_post_target(state)
        destination = escape_markdown(describe_post_destination(post, target))
        link = elements.format_link(destination, target.url if target and post.type != "issues" else None)
        condition = ", if its condition holds" if state.workflow.stages[stage_name].when else ""
        yield f"{elements.format_stage_name(state, stage_name)} posts {format_code_span(path)} as {link}{condition}:"
        yield from _render_file_preview(state, post, path, content_reader.read_blob(entry))
    if len(files) > MAX_PREVIEW_FILE_COUNT:
        yield f"And {len(files) - MAX_PREVIEW_FILE_COUNT:,} more files."


def _render_file_preview(state: State, post: Post, path: str, content: bytes | None) -> list[str]:
    if content is None:
        return ["*It is too large to show here.*"]
    try:
        value = parse_post_input(state.workflow.artifacts[post.artifact], post, path, content)
    except TaskError as error:
        return [escape_markdown(str(error), 1000)]
    blocks = [block for view in render_post_views(post, value) for block in _render_view_preview(view) if block]
    return ["> " + block.replace("\n", "\n> ") for block in blocks] or ["*It is empty, so nothing is posted.*"]


def _render_view_preview(view: PostView) -> Iterator[str]:
    title = f"**{escape_markdown(view.title)}**" if view.title else ""
    yield "\n\n".join(filter(None, (title, view.body)))
    for comment in view.line_comments:
        yield f"On {format_code_span(f'{comment.path}:{comment.line}')}:\n\n{comment.body}"
