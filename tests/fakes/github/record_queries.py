"""Lookup, filtering and sorting of records for the REST endpoints."""

from datetime import datetime

from tests.fakes.github.models import FakeGitHubError


def get_first_or_404(candidates):
    for candidate in candidates:
        return candidate
    raise FakeGitHubError(404, "Not Found")


def get_by_number(context, number, record_type=object):
    record = context.github.issues_by_number.get(int(number))
    return get_first_or_404([record] if record and isinstance(record, record_type) else [])


def filter_updated_since(context, records):
    since = context.query.get("since")
    return [record for record in records if not since or record.updated_at >= datetime.fromisoformat(since)]


def filter_and_sort(context, records):
    matching_records = [record for record in records if context.query.get("state", "open") in ("all", record.state)]
    sort_field = f"{context.query.get('sort', 'created')}_at"
    matching_records.sort(key=lambda record: (getattr(record, sort_field), record.number))
    return matching_records if context.query.get("direction") == "asc" else matching_records[::-1]
