"""Store a run's events as a chain of commits, and read them back.

Each commit holds one batch. Its message consists of a subject, the events as JSON lines, and trailers that summarize
the run. Every object that the events reference is attached to the commit, in its tree or as an additional parent, so
that `git gc` cannot prune it.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache

import msgspec

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.delivery import UNMERGED_DELIVERY_STATES, Delivery
from gitflow_zoo.core.state.run_state import TERMINAL_RUN_STATUSES, State
from gitflow_zoo.core.values import ArtifactMap, TreeEntry, is_hosted_forge
from gitflow_zoo.errors import CorruptLedgerError, Refused, ZooError
from gitflow_zoo.git.objects import ObjectDatabase, parse_commit
from gitflow_zoo.git.repository import GitRepository
from gitflow_zoo.git.trees import DIRECTORY_MODE, SUBMODULE_MODE, TreeStore, get_entry_oid
lazy from gitflow_zoo.core.event_validation import validate_event
lazy from gitflow_zoo.core.overview.record import build_overview_record
lazy from gitflow_zoo.git.ref_files import list_refs_by_name

RUN_REF_PREFIXES = ("refs/heads/zoo/", "refs/remotes/origin/zoo/")
MAX_OVERVIEW_TRAILER_BYTES = 16_000

# GitHub interprets mentions and issue numbers in commit messages, and terminals interpret control characters.
_UNSAFE_CHARACTER_PATTERN = rb"#|\x7f|\xc2[\x80-\x9f]|@(?:(?<!\w@)|(?<=\\[bfnrt]@)|(?<=\\u....@))"
_TRAILER_PATTERN = re.compile(r"^Zoo-(\w+): (.*)$", re.MULTILINE)


class RunSummary(msgspec.Struct, frozen=True):
    """A run as described by the trailers and the date of its latest ledger commit."""

    id: str
    spec: str
    status: str
    forge: str
    trigger: str
    updated: datetime
    delivery_state: str = ""
    """The state that the last sync recorded, if any."""
    commit: str = ""
    overview_json: str = ""
    """The encoded `OverviewRecord`, if `commit` has one."""
    cited_run_ids: tuple[str, ...] = ()

    @property
    def has_hosted_forge(self) -> bool:
        return is_hosted_forge(self.forge)

    @property
    def is_active(self) -> bool:
        """Whether the run is unfinished, or has a pull request on which its delivery can still be reviewed."""
        has_open_delivery = self.has_hosted_forge and self.delivery_state in UNMERGED_DELIVERY_STATES
        return has_open_delivery or self.status not in TERMINAL_RUN_STATUSES


class LedgerBatch(msgspec.Struct, frozen=True):
    """One ledger commit. `body` holds its events as JSON lines."""

    commit: str
    body: bytes
    chain_digest: str
    """A digest of this batch and all earlier batches, stored in the `Zoo-Seal` trailer."""


@cache
def get_event_decoder() -> msgspec.json.Decoder[ev.AnyEvent]:
    return msgspec.json.Decoder(ev.AnyEvent)


def encode_escaped_json(value: object) -> bytes:
    """Encode `value` as JSON that is safe in a commit message: without mentions, issue numbers or control codes."""
    return _escape_json(msgspec.json.encode(value))


def _escape_json(encoded_json: bytes) -> bytes:
    return re.sub(_UNSAFE_CHARACTER_PATTERN, lambda match: b"\\u%04x" % ord(match[0].decode()), encoded_json)


def compute_chain_digest(previous_digest: str, body: bytes) -> str:
    return hashlib.sha256(previous_digest.encode() + body).hexdigest()[:32]


def parse_trailers(message: bytes) -> dict[str, str]:
    return dict(_TRAILER_PATTERN.findall(message.rpartition(b"\n\n")[2].decode(errors="replace")))


def read_latest_seq(objects: ObjectDatabase, revision: str) -> int:
    """Return the sequence number of the last event up to the ledger commit `revision`, or 0 if there is none."""
    commit = objects.resolve_commit(revision)
    seq = parse_trailers(objects.read_object(commit)).get("Seq", "") if commit else ""
    return int(seq) if seq.isdecimal() else 0


def read_batches(objects: ObjectDatabase, tip: str, after: str | None = None) -> list[LedgerBatch]:
    """Return the batches up to `tip`, oldest first: all of them, or only those that follow the commit `after`.

    Raise `CorruptLedgerError` if zoo did not write a commit or its chain digest does not match, and `Refused` if its
    format version is unknown.
    """
    batches = []
    oid: str | None = tip
    while oid and oid != after:
        commit = parse_commit(objects.read_object(oid))
        body = commit.message.partition(b"\n\n")[2].partition(b"\n\n")[0]
        trailers = parse_trailers(commit.message)
        version = trailers.get("Format")
        if not version:
            raise CorruptLedgerError(f"zoo did not write its commit {oid[:12]}")
        if version not in map(str, range(1, ev.LEDGER_FORMAT_VERSION + 1)):
            raise Refused(f"This run is stored in format {version[:20]}, which this zoo does not know. Upgrade zoo.")
        batches.append(LedgerBatch(oid, body, trailers.get("Seal", "")))
        oid = commit.parents[0] if commit.parents else None
    batches.reverse()
    initial_digest = parse_trailers(objects.read_commit(oid).message).get("Seal", "") if oid else ""
    previous_digests = [initial_digest, *(batch.chain_digest for batch in batches)]
    for previous_digest, batch in zip(previous_digests, batches, strict=False):
        if compute_chain_digest(previous_digest, batch.body) != batch.chain_digest:
            raise CorruptLedgerError(f"its commit {batch.commit[:12]} was altered after it was written")
    return batches


def decode_events(batches: Sequence[LedgerBatch]) -> Iterator[ev.AnyEvent]:
    for batch in batches:
        try:
            yield from map(get_event_decoder().decode, batch.body.split(b"\n"))
        except (ValueError, RecursionError) as error:
            raise CorruptLedgerError(f"commit {batch.commit[:12]} cannot be read ({error})") from None


def find_start_event(objects: ObjectDatabase, tip: str) -> ev.RunStarted | None:
    """Return the first event of the ledger at `tip`, even if later commits are corrupt. None if it is unreadable."""
    try:
        root = objects.repo.run_git("rev-list", "--first-parent", "--max-parents=0", tip)
        event = next(decode_events(read_batches(objects, root)))
        validate_event(event)
    except ZooError, ValueError, OverflowError:
        return None
    return event if isinstance(event, ev.RunStarted) else None


def list_run_summaries(repo: GitRepository, run_glob: str = "*") -> list[RunSummary]:
    """Return the runs that match `run_glob`, most recently updated first, reading only the ledgers' tip commits."""
    if run_glob == "*":
        return summarize_ledgers(repo, list_refs_by_name(repo, RUN_REF_PREFIXES, ["ledger"]))
    return summarize_ledgers(repo, repo.list_refs(*(f"{prefix}{run_glob}/ledger" for prefix in RUN_REF_PREFIXES)))


def summarize_ledgers(repo: GitRepository, ledger_refs: Mapping[str, str]) -> list[RunSummary]:
    """Like `list_run_summaries`, for `ledger_refs`, which maps refs to commits. Each run's longest ledger counts."""
    if not ledger_refs:
        return []
    output = repo.run_git(
        *("rev-list", "--no-walk=unsorted", "--no-commit-header", "--encoding=UTF-8", "--stdin"),
        "--format=%H %ct %(trailers:only,unfold,separator=%x1f)",
        stdin="\n".join(ledger_refs.values()).encode() + b"\n",
    )
    lines_by_commit = dict(line.partition(" ")[::2] for line in output.split("\n"))
    latest_by_run: dict[str, tuple[int, RunSummary]] = {}
    for ref, commit in ledger_refs.items():
        timestamp, _, trailer_text = lines_by_commit.get(commit, "").partition(" ")
        trailers = dict(_TRAILER_PATTERN.findall(trailer_text.replace("\x1f", "\n")))
        run_id = ref.split("/")[-2]
        seq = int(trailers["Seq"]) if trailers.get("Seq", "").isdecimal() else 0
        if run_id not in latest_by_run or seq > latest_by_run[run_id][0]:
            spec, status, forge, trigger = (trailers.get(name, "?") for name in ("Spec", "Status", "Forge", "Trigger"))
            updated = datetime.fromtimestamp(int(timestamp or 0), UTC)
            delivery_state, overview_json = trailers.get("Delivery", ""), trailers.get("Overview", "")
            summary = RunSummary(
                run_id,
                spec,
                status,
                forge,
                trigger,
                updated,
                delivery_state,
                commit,
                overview_json,
                tuple(trailers.get("Cites", "").split()),
            )
            latest_by_run[run_id] = seq, summary
    return sorted((summary for _, summary in latest_by_run.values()), key=lambda summary: summary.updated, reverse=True)


class LedgerWriter:
    """Writes the ledger commits that follow `last_batch`."""

    def __init__(self, trees: TreeStore, last_batch: LedgerBatch | None) -> None:
        self.trees = trees
        self.last_batch = last_batch
        self._attached_objects: set[str] = set()
        self._spec_trees: dict[str, TreeEntry] = {}

    def has_attached_objects(self, events: Iterable[ev.AnyEvent]) -> bool:
        """Return True if this writer's commits already attach every object that `events` reference."""
        references = (reference for event in events for reference in iter_referenced_objects(event))
        return self._attached_objects.issuperset(filter(None, references))

    def append_batch(self, state: State, batch: Sequence[ev.AnyEvent]) -> str:
        """Write a commit for `batch` and return its id, without updating any ref."""
        source = state.plan.source
        if source not in self._spec_trees:
            self._spec_trees[source] = self.trees.edit_tree("", {"spec": f"{DIRECTORY_MODE} {source}"})
        referenced_objects = [reference for event in batch for reference in iter_referenced_objects(event)]
        if batch and batch[0].seq == 2:
            # The first commit cannot have the base as a parent, because readers follow first parents to the root.
            referenced_objects.append(state.start_event.plan.base)
        new_objects = [
            reference
            for reference in dict.fromkeys(referenced_objects)
            if reference and reference not in self._attached_objects
        ]
        # A tree entry has a space after its mode. A reference without a space is a commit id.
        entries = {f"objects/{get_entry_oid(entry)}": entry for entry in new_objects if " " in entry}
        tree = self.trees.edit_tree(self._spec_trees[source], entries) if entries else self._spec_trees[source]
        parents = (
            [self.last_batch.commit, *(commit for commit in new_objects if " " not in commit)]
            if self.last_batch
            else []
        )

        body = _escape_json(b"\n".join(map(msgspec.json.encode, batch)))
        chain_digest = compute_chain_digest(self.last_batch.chain_digest if self.last_batch else "", body)
        trailers = {
            "Format": ev.LEDGER_FORMAT_VERSION,
            "Spec": state.workflow.id,
            "Status": state.status,
            "Forge": state.start_event.forge,
            "Trigger": state.start_event.trigger,
            **({"Delivery": state.delivery.state} if state.delivery else {}),
            **({"Cites": " ".join(sorted(state.reuse.cited_run_ids))} if state.reuse.cited_run_ids else {}),
            **_build_overview_trailer(state),
            "Seq": state.seq,
            "Seal": chain_digest,
        }
        footer = "".join(f"Zoo-{name}: {value}\n" for name, value in trailers.items())
        message = b"\n\n".join([_format_subject(batch).encode(), body, footer.encode()])
        commit = self.trees.objects.write_commit(get_entry_oid(tree), parents, message)
        self.last_batch = LedgerBatch(commit, b"", chain_digest)
        self._attached_objects.update(entries.values(), parents[1:])
        return self.last_batch.commit


def _build_overview_trailer(state: State) -> dict[str, str]:
    """Return the `Overview` trailer, except for a running run: it reads every event, and such a run commits often."""
    if state.status == "running":
        return {}
    # For each commit with its URL, a forge adds a line to the timeline of a pull request.
    overview_json = encode_escaped_json(build_overview_record(state)).replace(b"/", rb"\/")
    return {"Overview": overview_json.decode()} if len(overview_json) <= MAX_OVERVIEW_TRAILER_BYTES else {}


def collect_referenced_oids(events: Iterable[ev.AnyEvent]) -> set[str]:
    """Return the ids of the objects that `events` reference, except a submodule's commit."""
    references = (reference for event in events for reference in iter_referenced_objects(event))
    return {get_entry_oid(entry) for entry in references if entry and not entry.startswith(f"{SUBMODULE_MODE} ")}


def iter_referenced_objects(event: ev.AnyEvent) -> Iterator[str]:
    """Yield the tree entries and commit ids that `event` references. Absent ones are empty strings."""
    match event:
        case ev.RunStarted() | ev.RunRevised():
            yield from (event.plan.base, f"{DIRECTORY_MODE} {event.plan.source}", *event.plan.support_files.values())
            yield from _iter_output_entries(event.plan.attachments)
            yield event.pull.diff if isinstance(event, ev.RunStarted) and event.pull else ""
            yield event.fixtures.tree if isinstance(event, ev.RunStarted) and event.fixtures else ""
        case ev.GateEdited() | ev.GateApproved():
            yield from (event.head or "", *_iter_output_entries(*event.outputs.values()))
        case ev.GateProposed():
            yield from (event.head, event.inputs_commit or "")
        case ev.CodeOwnersResolved():
            yield from (event.head, event.source)
        case ev.BranchPublished() | ev.VoteCast():
            yield event.head
        case ev.BaseUpdated() | ev.SupersessionRequested():
            yield from _iter_base_update_objects(event)
        case ev.DeliveryUpdated():
            yield from _iter_delivery_objects(event.delivery)
        case _:
            yield from _iter_output_entries(*_list_artifact_maps(event))


def _list_artifact_maps(event: ev.AnyEvent) -> tuple[ArtifactMap, ...]:
    """Return the artifact versions in an event that references no other objects."""
    match event:
        case ev.TaskBecameReady():
            return (event.inputs,)
        case ev.TaskFinished():
            return event.outputs, event.generated_outputs
        case ev.ResultImported():
            return event.outputs, event.generated_outputs, event.approved_outputs, event.source_inputs
        case ev.PreviousRunResolved() if event.previous:
            return (event.previous.artifacts,)
        case ev.TaskInterrupted() | ev.DraftSaved():
            return (event.draft,)
        case ev.ManualEditAdopted():
            return (event.outputs,)
    return ()


def _iter_base_update_objects(event: ev.BaseUpdated | ev.SupersessionRequested) -> Iterator[str]:
    if isinstance(event, ev.SupersessionRequested):
        yield from (event.push.commit, event.push.pull.diff if event.push.pull else "")
        return
    yield from (event.main_head, event.base, event.ancestor_tree, *_iter_output_entries(event.input_overrides))
    yield event.delivered_content.tree if event.delivered_content else ""
    for task in event.tasks.values():
        yield from _iter_output_entries(
            task.outputs, task.accepted_outputs, task.generated_outputs, task.partial_outputs, task.inputs
        )


def _iter_delivery_objects(delivery: Delivery) -> Iterator[str]:
    yield delivery.head
    yield from (content.tree for content in (delivery.content, delivery.previous_content) if content)
    if push := delivery.push:
        yield from (push.commit, push.content.tree)
    if merge := delivery.merge:
        yield from (merge.head, merge.commit, merge.content.tree)


def _iter_output_entries(*artifact_maps: ArtifactMap) -> Iterator[TreeEntry]:
    return (entry for artifact_map in artifact_maps for version in artifact_map.values() for entry in version.values())


_ROUTINE_EVENT_TYPES = (
    ev.TaskBecameReady,
    ev.TaskAccepted,
    ev.TaskSubmitted,
    ev.BranchPublished,
    ev.UsageRecorded,
    ev.TranscriptStored,
    ev.DraftSaved,
    ev.VoteCast,
    ev.ReworkRequested,
    ev.DeliveryUpdated,
    ev.CacheUpdated,
)


def _format_subject(batch: Sequence[ev.AnyEvent]) -> str:
    """Return the commit subject for `batch`. It contains only event tags and ids, never free text."""
    notable_events = [event for event in batch if not isinstance(event, _ROUTINE_EVENT_TYPES)] or batch
    clauses = []
    for event in notable_events[:3]:
        verb = str(event.__struct_config__.tag).removeprefix("task_").replace("_", " ")
        target_id = getattr(event, "task", None) or getattr(event, "gate", None)
        clauses.append(f"{target_id} {verb}" if target_id else verb)
    return ", ".join(clauses) + (f", and {len(notable_events) - 3} more" if len(notable_events) > 3 else "")
