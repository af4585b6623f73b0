"""Describe a run's posts in plain text."""

from collections.abc import Iterator

from gitflow_zoo.core.posts import PostRecord, PostTarget, PostView
from gitflow_zoo.core.rules.posting import find_post_target
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.spec.model import Post
from gitflow_zoo.views.escaping import sanitize_line

MAX_LISTED_POST_COUNT = 60

_NOUNS_BY_POST_TYPE = {"comment": "a comment", "labels": "labels", "issues": "new issues", "review": "a review"}
_OUTCOME_TEMPLATES = {
    "posted": "posted {}",
    "printed": "would post {}",
    "unchanged": "did not repeat {}",
    "omitted": "did not add {}, which someone had removed",
}


def describe_post_destination(post: Post, target: PostTarget | None) -> str:
    """Return a phrase such as "a comment on issue #12"."""
    if post.type == "issues":
        location = "in this repository"
    elif post.target and not target:
        location = f"on the issue or pull request with the number `{post.target}`"
    elif target:
        location = f"on {'pull request' if target.head else 'issue'} #{target.number}"
    else:
        location = "on the run's pull request" if post.type == "review" else "on the run's issue or pull request"
    return f"{_NOUNS_BY_POST_TYPE[post.type]} {location}"


def describe_post_record(record: PostRecord) -> str:
    subject = f"the {record.kind} “{sanitize_line(record.title, 80)}”" if record.title else f"a {record.kind}"
    return _OUTCOME_TEMPLATES[record.outcome].format(subject)


def list_post_rows(state: State) -> list[tuple[str, str]]:
    """Return a sentence and a URL, which may be empty, for each post and for each `post` stage that is still to run."""
    rows = [(f"{task_id} {describe_post_record(record)}", record.url) for task_id, record in state.posts.values()]
    for name, stage in state.workflow.stages.items():
        if stage.post and state.tasks[name].status in ("pending", "running"):
            target = None if stage.post.target else find_post_target(state)
            verb = "would post" if not state.has_hosted_forge else "may post" if stage.when else "will post"
            rows.append((f"{name} {verb} {stage.post.artifact} as {describe_post_destination(stage.post, target)}", ""))
    omitted_count = len(rows) - MAX_LISTED_POST_COUNT
    return [(f"{omitted_count:,} earlier posts are in the log", "")] * (omitted_count > 0) + rows[
        -MAX_LISTED_POST_COUNT:
    ]


def iter_printed_post_lines(post: Post, target: PostTarget | None, views: list[PostView]) -> Iterator[str]:
    """Yield what a local run prints instead of posting `views`."""
    yield f"This run is local. On a forge, it would post {describe_post_destination(post, target)}:"
    for view in views:
        yield from filter(None, (view.title and f"- {view.title}", view.body))
        for comment in view.line_comments:
            yield f"{comment.path}:{comment.line}: {comment.body}"
