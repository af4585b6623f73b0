"""What `post` stages send to a forge, and what the ledger records of it."""

from typing import Literal

from msgspec import Struct

from gitflow_zoo.spec.record import Record

type PostKind = Literal["comment", "label", "issue", "review"]
type PostOutcome = Literal["posted", "printed", "unchanged", "omitted"]
"""`printed`: the run is local. `unchanged`: the run had already handled it. `omitted`: someone removed that label."""


class PostRecord(Record, frozen=True, kw_only=True):
    """The result of one `PostView`."""

    key: str
    kind: PostKind
    outcome: PostOutcome = "posted"
    title: str = ""
    url: str = ""


class LineCommentView(Struct, frozen=True, kw_only=True):
    path: str
    line: int
    body: str


class PostView(Struct, frozen=True, kw_only=True):
    """One comment, label, issue or review, with its text escaped."""

    key: str = ""
    """The idempotency key, which is a digest of what must not be posted twice in a run."""
    kind: PostKind
    title: str = ""
    """The title of an issue, or the name of a label."""
    body: str = ""
    line_comments: tuple[LineCommentView, ...] = ()
    target: PostTarget | None = None

    def build_record(self, outcome: PostOutcome, url: str = "") -> PostRecord:
        return PostRecord(key=self.key, kind=self.kind, outcome=outcome, title=self.title, url=url)


class PostTarget(Struct, frozen=True, kw_only=True):
    """The issue or pull request that a run posts on."""

    number: int
    url: str
    head: str = ""
    """The pull request's commit. Empty for an issue."""
