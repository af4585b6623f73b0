"""Markers: HTML comments that identify the engine's own posts and record what it has published.

Anyone can write a marker, so one is valid only in content for which `has_trusted_author` returns True.
"""

import re
from datetime import datetime

import msgspec
from msgspec import Struct, field

from gitflow_zoo.core.branch_names import RUN_ID_PATTERN
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.values import compute_digest
from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.models import AuthoredContent
from gitflow_zoo.spec.parsing.decoding import decode_json

MAX_BODY_CHARACTERS = 65536
MAX_TITLE_CHARACTERS = 256

_TRUNCATION_SUFFIX = "\n\n… (cut to the size limit)"
_RUN_MARKER_PATTERN = re.compile(rf"<!-- zoo:run ({RUN_ID_PATTERN.pattern}) -->")
_TRAILING_MARKER_PATTERN = re.compile(r"<!-- zoo:(\w+) (.*) -->")


class StateMarker(Struct, kw_only=True, omit_defaults=True):
    """The publication state that is stored as JSON in the last line of an issue or pull request body."""

    run_digest: str = field(name="start")
    """Distinguishes this run from an earlier run with the same id."""
    content_digest: str = field(default="", name="text")
    """A digest of the published content."""


class TrackingIssueMarker(StateMarker, kw_only=True):
    """The state marker of the tracking issue."""

    since: datetime
    """Before this time, every command is consumed and every engine comment is for one of the first `seq` events."""
    seq: int = 0
    processed_pulls: dict[int, datetime] = field(default={}, name="heard")
    """The `updated_at` of pull requests with no unconsumed review, by number. An entry is valid until that changes."""


class PullRequestMarker(StateMarker, kw_only=True):
    """The state marker of a pull request."""

    head: str = ""
    status_digest: str = field(default="", name="check")
    review_request_seq: int = field(default=0, name="asking")
    """The `review_request_seq` for which reviewers were last requested."""
    open: bool = True


def compute_run_digest(state: State) -> str:
    return compute_digest((state.run, state.start_event.time))[:12]


def has_trusted_author(client: HostedClient, content: AuthoredContent) -> bool:
    """Return True if the author of `content` could be an engine: a trusted bot, or a user with push access."""
    if content.user is None:
        return False
    return (content.user.type == "Bot" and client.trusts_bots) or client.can_push(content.author)


def format_body_with_markers(run_id: str, text: str, marker: StateMarker) -> str:
    """Return the body of a pull request or tracking issue: the run marker, `text`, and `marker`.

    The relay workflow reads the run marker from the first line.
    """
    body = f"<!-- zoo:run {run_id} -->\n\n{text}"
    return _truncate_and_append_marker(body, "shown", msgspec.json.encode(marker).decode())


def parse_run_marker(body: str) -> str | None:
    """Return the run id in the run marker of `body`. The author is not checked, since the id only triggers a sync."""
    return match[1] if (match := _RUN_MARKER_PATTERN.search(body)) else None


def parse_state_marker[M: StateMarker](content: AuthoredContent, marker_type: type[M], state: State) -> M | None:
    """Return the state marker of `content`, or None if it is missing, invalid or for another run."""
    try:
        marker = decode_json(parse_trailing_marker(content, "shown") or "", marker_type)
    except msgspec.DecodeError:
        return None
    return marker if marker.run_digest == compute_run_digest(state) else None


def format_comment_marker_id(state: State, key: str) -> str:
    return f"{compute_run_digest(state)}-{key}"


def append_comment_marker(text: str, marker_id: str) -> str:
    return _truncate_and_append_marker(text, "remark", marker_id)


def parse_comment_marker(content: AuthoredContent) -> str | None:
    """Return the marker id that `append_comment_marker` added to `content`, or None."""
    return parse_trailing_marker(content, "remark")


def strip_comment_marker(content: AuthoredContent) -> str:
    """Return the text of `content` without the marker that `append_comment_marker` added, if it has one."""
    return content.text.rstrip().rpartition("\n")[0].rstrip() if parse_comment_marker(content) else content.text


def _truncate_and_append_marker(text: str, name: str, value: str) -> str:
    marker = f"\n\n<!-- zoo:{name} {value} -->"
    max_text_length = MAX_BODY_CHARACTERS - len(marker)
    if len(text) > max_text_length:
        text = text[: max_text_length - len(_TRUNCATION_SUFFIX)] + _TRUNCATION_SUFFIX
    return text + marker


def parse_trailing_marker(content: AuthoredContent, name: str) -> str | None:
    """Return the value of the marker `name`. Only the last line is read, so quoted text cannot forge a marker."""
    match = _TRAILING_MARKER_PATTERN.fullmatch(content.text.rstrip().rpartition("\n")[2])
    return match[2] if match and match[1] == name else None
