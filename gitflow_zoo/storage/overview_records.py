"""Read the `OverviewRecord` of many runs."""

from collections.abc import Callable, Sequence

import msgspec

from gitflow_zoo.core.overview.record import OverviewRecord, build_overview_record
from gitflow_zoo.core.reducers.run_events import replay_events
from gitflow_zoo.errors import ZooError
from gitflow_zoo.git.objects import ObjectDatabase
from gitflow_zoo.storage import ledger
from gitflow_zoo.storage.cache_file import CacheFile

CACHE_FILE_NAME = "overview-cache.json"


def read_overview_records(
    objects: ObjectDatabase, summaries: Sequence[ledger.RunSummary], report_error: Callable[[str, ZooError], None]
) -> dict[str, OverviewRecord]:
    """Return the record of each of `summaries` by run id. `report_error` is called for each unreadable ledger.

    A ledger whose tip has no valid `Zoo-Overview` trailer is replayed, and the result is cached by that commit's id.
    """
    decoder = msgspec.json.Decoder(OverviewRecord)
    cache_file = CacheFile(objects.repo, CACHE_FILE_NAME, OverviewRecord)
    cached_records, derived_records, records = cache_file.read_entries(), {}, {}
    for summary in summaries:
        try:
            records[summary.id] = decoder.decode(summary.overview_json)
        except ValueError, RecursionError:
            try:
                record = cached_records.get(summary.commit) or _derive_record(objects, summary.commit)
                records[summary.id] = derived_records[summary.commit] = record
            except ZooError as error:
                report_error(summary.id, error)
    if derived_records.keys() != cached_records.keys():
        cache_file.write_entries(derived_records)
    return records


def _derive_record(objects: ObjectDatabase, tip: str) -> OverviewRecord:
    return build_overview_record(replay_events(ledger.decode_events(ledger.read_batches(objects, tip))))
