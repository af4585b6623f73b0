"""Save results next to the workspaces until the next sync, when the repository's disk is full."""

from datetime import datetime
from pathlib import Path

import msgspec

from gitflow_zoo.core import events as ev
from gitflow_zoo.git.objects import ObjectDatabase
from gitflow_zoo.storage.ledger import collect_referenced_oids


class _SpillRecord(msgspec.Struct):
    started: datetime
    events: list[ev.AnyEvent]
    objects: list[tuple[str, bytes]]


def write_spill_file(path: Path, objects: ObjectDatabase, run_start_time: datetime, events: list[ev.AnyEvent]) -> None:
    """Atomically write `events` and the unwritten objects of `objects` to `path`."""
    objects.persist_trees(collect_referenced_oids(events))
    temporary_path = path.with_suffix(".part")
    try:
        record = _SpillRecord(run_start_time, events, list(objects.unwritten_objects.values()))
        temporary_path.write_bytes(msgspec.msgpack.encode(record))
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def recover_spill_file(path: Path, objects: ObjectDatabase, run_start_time: datetime) -> list[ev.AnyEvent]:
    """Return the events saved at `path`, and write their objects to the repository.

    Return an empty list if the file is missing or invalid, or belongs to a run that did not start at `run_start_time`.
    """
    try:
        record = msgspec.msgpack.decode(path.read_bytes(), type=_SpillRecord)
    except FileNotFoundError, msgspec.DecodeError:
        return []
    if record.started != run_start_time:
        return []
    for object_type, data in record.objects:
        objects.write_object(object_type, data)
    objects.flush_unwritten_objects()
    return record.events
