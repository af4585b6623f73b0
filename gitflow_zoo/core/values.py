"""Value types shared by events, signals and jobs."""

import hashlib
from collections.abc import Container, Iterator
from datetime import UTC, datetime
from typing import Any, Literal, get_args

import msgspec
from msgspec import field

from gitflow_zoo.spec.record import Record

type TreeEntry = str
"""A Git tree entry: the mode, a space and the object id. Empty if the path does not exist."""

type ArtifactVersion = dict[str, TreeEntry]
"""One version of an artifact: the tree entry of each of its paths, in order. A directory's path ends in `/`."""

type ArtifactMap = dict[str, ArtifactVersion]
"""Artifact versions by artifact name."""

type ForgeName = Literal["local", "github", "gitea"]
"""Where a run's gates are decided. Every name but `local` has a provider in `forge/registry.py`."""

FORGE_NAMES: tuple[ForgeName, ...] = get_args(ForgeName.__value__)
FORGE_DISPLAY_NAMES = {"github": "GitHub", "gitea": "Gitea"}
"""The hosted forges' names in messages."""

DEFAULT_HOSTED_FORGE: ForgeName = "github"
"""The forge that `origin` is assumed to be on, unless it is on the configured Gitea server."""

MAX_FAILURE_OUTPUT_CHARS = 4_000
"""The end of a failed command's output that the ledger records."""


def is_hosted_forge(name: str | None) -> bool:
    """Return True if `name` is a forge with pull requests, whose runs are stored on `origin`."""
    return name != "local" and name in FORGE_NAMES


class ThreadComment(Record, frozen=True, kw_only=True):
    """An earlier comment in the thread that a note replies to. Its author may have no authority."""

    by: str
    text: str


class Note(Record, frozen=True, kw_only=True):
    """One piece of feedback on a draft, from a reviewer, an approving agent or a loop."""

    text: str
    by: str = ""
    path: str | None = None
    line: int | None = None
    start_line: int | None = None
    quote: str = ""
    """The text of the lines that the note refers to, as of `commit`."""
    commit: str | None = None
    """The commit that `line` and `start_line` refer to."""
    thread: str | None = None
    """The forge's id of the thread in which the note is answered."""
    round: int = 0
    """The round of the draft that the note refers to."""
    suggestion_error: str = field(default="", name="obstacle")
    """Why a review that consists only of suggestions could not be applied verbatim."""
    earlier_comments: tuple[ThreadComment, ...] = ()

    @property
    def location(self) -> str:
        """`path:line` or `path:start_line-line` for a line comment; otherwise the path, or an empty string."""
        if not (self.path and self.line):
            return self.path or ""
        range_prefix = f"{self.start_line}-" if self.start_line and self.start_line != self.line else ""
        return f"{self.path}:{range_prefix}{self.line}"


class NoteAnswer(Record, frozen=True, kw_only=True):
    """A task's response to one note."""

    note: int
    """The 1-based index of the note among the task's notes."""
    outcome: Literal["done", "declined", "unanswered"]
    text: str = ""
    changed: bool | None = None
    """Whether the lines that the note refers to changed. Computed by the engine, never reported by the agent."""


class Question(Record, frozen=True, kw_only=True):
    """What an agent asks a person before it continues its task."""

    text: str
    options: tuple[str, ...] = ()
    """Suggested answers. Any other text is an answer too."""

    def list_lines(self) -> list[str]:
        """Return the text and the numbered options, as both the person and the model see them."""
        return [*self.text.splitlines(), *(f"{number}. {option}" for number, option in enumerate(self.options, 1))]


class AnsweredQuestion(Record, frozen=True, kw_only=True):
    question: Question
    answer: str
    by: str


class Usage(Record, frozen=True, kw_only=True):
    """The token counts and the cost of model calls."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    usd: float = 0.0
    unpriced_tokens: int = 0
    """The tokens of models with no known price, which `usd` excludes."""

    def __add__(self, other: Usage) -> Usage:
        return Usage(**{name: getattr(self, name) + getattr(other, name) for name in self.__struct_fields__})


class ForeachItem(Record, frozen=True, kw_only=True):
    """One element of a `foreach` list."""

    name: str
    """`key`, sanitized for use in task ids, file names and branch names."""
    key: str
    value: Any = None
    files: tuple[str, ...] = ()
    """The paths in `value` that `files(…)` returned. The item's task reads those files of the base."""
    group: str = ""
    """The value of its gate's `group_by`, sanitized like `name`. Empty if the gate has none."""


def flatten_artifacts(artifacts: ArtifactMap) -> ArtifactVersion:
    """Return the tree entries of all `artifacts`, by path."""
    return {path: entry for version in artifacts.values() for path, entry in version.items()}


def iter_parent_directories(path: str) -> Iterator[str]:
    """Yield the parent directories of `path`, each with a trailing slash, from the nearest up to `./`."""
    end = len(path) - 1
    while path != "./" and (end := path.rfind("/", 0, end)) > 0:
        yield path[: end + 1]
    if path != "./":
        yield "./"


def find_covering_path(path: str, paths: Container[str]) -> str | None:
    """Return the member of `paths` that is `path` or its nearest ancestor, with or without a trailing slash."""
    directories = (f"{path}/", *iter_parent_directories(path))
    return next((match for directory in directories for match in (directory[:-1], directory) if match in paths), None)


def format_as_text(value: object) -> str:
    """Return `value` unchanged if it is a string, and its JSON encoding otherwise."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def format_utc_date(time: datetime) -> str:
    return time.astimezone(UTC).date().isoformat()


def compute_digest(value: object) -> str:
    """Return a deterministic 32-character hexadecimal digest of the JSON-serializable `value`."""
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()[:32]
