"""Rendering a run's pull requests, comments and tracking issue, and publishing them to its forge."""

from collections.abc import Iterable
from functools import partial

from msgspec.structs import replace

from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.values import TreeEntry
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.git.trees import get_entry_oid, is_file_entry
from gitflow_zoo.log import DebugLogger
lazy from gitflow_zoo.core.forge_view import ForgeView
lazy from gitflow_zoo.views.markdown.file_preview import ContentReader
lazy from gitflow_zoo.views.markdown.forge_view import build_forge_view

_logger = DebugLogger(__name__)


MAX_PREVIEW_BYTES = 1_000_000


def update_forge(context: RunContext) -> None:
    """Publish the state to the forge and record the new links. Repeat if they changed a review deadline."""
    state = context.state
    deadlines = list(map(state.get_review_deadline, state.gates.values()))
    with _logger.log_duration("Run %s: forge update", context.run_id):
        link_events = context.forge.publish_view(state, partial(render_forge_view, context))
    for link_event in link_events:
        context.journal.record_event(link_event)
    if deadlines != list(map(state.get_review_deadline, state.gates.values())):
        update_forge(context)


def block_stale_gates(context: RunContext) -> None:
    context.forge.block_stale_gates(context.state, partial(render_forge_view, context))


def render_forge_view(context: RunContext, state: State, since_seq: int) -> ForgeView:
    """Return the view of `state` for a forge that has published its first `since_seq` events."""
    content_reader = ContentReader(
        partial(_read_preview, context),
        partial(_diff_versions, context),
        lambda content: context.trees.diff_entries(context.trees.get_commit_tree(content.base), content.tree),
        partial(_is_base_change, context),
    )
    view = build_forge_view(state, since_seq, repository_url=context.forge.web_url, content_reader=content_reader)
    # A new branch that origin refused on an earlier base is created only after its rework.
    existing_branches = context.branches.tips.keys() | state.forge_links.keys()
    pull_requests = (pull for pull in view.pull_requests if pull.branch in existing_branches or not pull.is_open)
    return replace(view, pull_requests=tuple(pull_requests))


def _diff_versions(
    context: RunContext, path: str, old_entry: TreeEntry | None, new_entry: TreeEntry
) -> Iterable[tuple[str, TreeEntry, TreeEntry]]:
    """Diff two versions of `path`. If `old_entry` is None, compare with the run's base."""
    if old_entry is None:
        old_entry = context.artifact_tree.extract_artifact(context.base_tree, path)
    return context.trees.diff_entries(old_entry, new_entry, path)


def _is_base_change(context: RunContext, path: str, old_entry: TreeEntry, new_entry: TreeEntry) -> bool:
    bases = (base for move in context.state.base_moves for base in (move.previous_base, move.base))
    return {old_entry, new_entry} <= {
        context.trees.get_entry(context.trees.get_commit_tree(base), path) for base in bases
    }


def _read_preview(context: RunContext, entry: TreeEntry) -> bytes | None:
    """Return the content of `entry`, or None if it is not a file, is too large or contains a secret."""
    if not is_file_entry(entry) or context.objects.get_object_size(get_entry_oid(entry)) > MAX_PREVIEW_BYTES:
        return None
    content = context.trees.read_content(entry)
    return None if context.secret_filter.has_secret(content) else content
