"""Execution of a `post` stage's task, on the engine's thread, so that no worker needs the forge's token."""

import re
from datetime import timedelta

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.posts import PostRecord, PostTarget, PostView
from gitflow_zoo.core.rules.posting import find_post_target
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import compute_digest
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.input_resolver import InputResolver
from gitflow_zoo.errors import TaskError, ZooError
from gitflow_zoo.spec.artifact_content import parse_post_input
from gitflow_zoo.spec.model import Post
from gitflow_zoo.spec.templates.evaluation import evaluate_expression
from gitflow_zoo.storage.run_branches import ConcurrentUpdateError
from gitflow_zoo.views.escaping import WORD_JOINER
from gitflow_zoo.views.markdown.post_content import add_attribution, render_post_views
from gitflow_zoo.views.post_summary import iter_printed_post_lines

POST_LEASE_DURATION = timedelta(minutes=10)
LEASE_SAFETY_MARGIN = timedelta(minutes=2)
"""No write starts this close to the lease's end, after which another engine may search for it."""
MAX_ESCAPED_BODY_CHARS = 65_000
"""Leaves enough of a forge's 65,536 characters for the marker."""


class PostRunner:
    """Runs one attempt at `task`, which publishes `post`."""

    def __init__(self, context: RunContext, input_resolver: InputResolver, task: Task, post: Post) -> None:
        self._context, self._state, self._input_resolver = context, context.state, input_resolver
        self._task, self._post = task, post
        self._target = self._evaluate_target(post.target) if post.target else find_post_target(context.state)

    def _evaluate_target(self, expression: str) -> PostTarget:
        """Return the target that `expression` names. Raise `TaskError` if it is invalid, or if there are too many."""
        resolver, task, tasks = self._input_resolver, self._task, self._state.tasks
        if (target_count := len(tasks.get_leaf_tasks(tasks[task.stage]))) > self._post.max:
            raise TaskError(
                f"{task.stage} has {target_count:,} targets, but its `max` is {self._post.max}; raise `max`"
            )
        value = evaluate_expression(expression, resolver.build_variables(task, resolver.resolve_inputs(task)))
        if not re.fullmatch(r"[1-9][0-9]{0,9}", number := str(value)):
            raise TaskError(f"`target: {expression}` must give an issue's number, but gives {number[:80]!r}")
        return PostTarget(number=int(number), url="")

    def run_task(self, round: int, lease_owner: str) -> None:
        """Validate the input, publish what the run has not yet posted, and record the result.

        Raise `TaskError` if the input is invalid or its target rejects it.
        """
        record_event, known_posts = self._context.journal.record_event, self._state.posts
        lease = ev.Lease(owner=lease_owner, expires_at=self._context.clock.now() + POST_LEASE_DURATION)
        views = self._build_views()
        record_event(ev.TaskStarted(task=self._task.id, round=round, lease=lease))
        records = [replace(known_posts[view.key][1], outcome="unchanged") for view in views if view.key in known_posts]
        if new_views := [view for view in views if view.key not in known_posts]:
            records += self._publish_views(new_views, lease)
        record_event(ev.TaskFinished(task=self._task.id, round=round, posts=tuple(records)))

    def _build_views(self) -> list[PostView]:
        context, post = self._context, self._post
        artifact = self._state.workflow.artifacts[post.artifact]
        resolved_input = self._input_resolver.resolve_inputs(self._task).get(post.artifact)
        pull = self._state.pull if post.type == "review" else None
        diff_lines = context.artifact_tree.read_diff_lines(pull.diff) if pull else None
        views_by_key: dict[str, PostView] = {}
        for path, entry in resolved_input.version.items() if resolved_input else ():
            content = context.trees.read_content(entry)
            value = parse_post_input(artifact, post, path, content, diff_lines)
            for view in render_post_views(post, value):
                key = self._compute_key(view, path, value)
                views_by_key[key] = replace(view, key=key, target=self._target)
                self._check_escaped_text(view, path, content)
        self._check_total_count(set(views_by_key))
        return list(views_by_key.values())

    def _compute_key(self, view: PostView, path: str, value: object) -> str:
        """Return the idempotency key of `view`, which was rendered from `value` in the file at `path`."""
        if view.kind == "label":
            return compute_digest((view.kind, view.title.casefold(), self._target and self._target.number))
        if view.kind == "issue":
            return compute_digest((view.kind, view.title, view.body))
        return compute_digest(
            (view.kind, self._task.id, path, value, self._target and (self._target.number, self._target.head))
        )

    def _check_escaped_text(self, view: PostView, path: str, content: bytes) -> None:
        texts = [view.title, add_attribution(self._state, view.body), *(comment.body for comment in view.line_comments)]
        if (length := max(map(len, texts))) > MAX_ESCAPED_BODY_CHARS:
            raise TaskError(
                f"{path} has a text of {length:,} characters once it is escaped, "
                f"but a forge accepts {MAX_ESCAPED_BODY_CHARS:,}; shorten it"
            )
        # Rendering decodes character references and removes control characters, which can assemble a secret.
        rendered_text = "\n".join(texts).replace(WORD_JOINER, "")
        variants = (content, rendered_text.encode(), rendered_text.replace("\\", "").encode())
        if any(map(self._context.secret_filter.has_secret, variants)):
            raise TaskError(f"{path} contains a secret, so it was not posted; remove the secret")

    def _check_total_count(self, keys: set[str]) -> None:
        """Raise `TaskError` if `keys` and the posts of the stage's other items exceed its `max`."""
        post, tasks = self._post, self._state.tasks
        if post.type not in ("labels", "issues") or post.target or not keys:
            return
        siblings = (task for task in tasks.get_leaf_tasks(tasks[self._task.stage]) if task is not self._task)
        total_count = len(keys.union(record.key for task in siblings for record in task.posts))
        if total_count > post.max:
            raise TaskError(
                f"{self._task.stage} would post {total_count:,} {post.type} in total, but its `max` is {post.max}; "
                "post fewer, or raise `max`"
            )

    def _publish_views(self, views: list[PostView], lease: ev.Lease) -> list[PostRecord]:
        context, state = self._context, self._state
        if not state.has_hosted_forge:
            text = "\n".join(iter_printed_post_lines(self._post, self._target, views))
            context.listener.output(self._task.id, f"{text}\n")

        def require_lease() -> None:
            if context.clock.now() + LEASE_SAFETY_MARGIN >= lease.expires_at:
                raise ConcurrentUpdateError.for_run(context.run_id)

        attributed_views = [replace(view, body=add_attribution(state, view.body)) for view in views]
        try:
            # The push excludes other engines, and makes the input durable, so that a retry has the same keys.
            context.journal.save_events(durable=True)
            return context.forge.publish_posts(state, attributed_views, require_lease)
        except ConcurrentUpdateError, TaskError:
            raise
        except ZooError:
            context.journal.record_event(ev.TaskInterrupted(task=self._task.id, reason="a request to the forge failed"))
            raise
