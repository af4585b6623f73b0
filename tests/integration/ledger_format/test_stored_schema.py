"""Tests for the format policy: stored types change only with a new format version, and only by additions."""

import re
from typing import get_args

import pytest

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.forge_view import CommitStatusView
from gitflow_zoo.core.rules.shard_assignment import SHARD_LOST_REASON
from gitflow_zoo.core.values import compute_digest
from tests.integration.ledger_format.stored_schema import describe_stored_types, get_schema_path


def read_schema(format_version):
    return set(get_schema_path(format_version).read_text().splitlines())


def test_stored_types_match_current_format():
    assert describe_stored_types() == read_schema(ev.LEDGER_FORMAT_VERSION), (
        "See 'Changing the format' in docs/architecture.md."
    )


@pytest.mark.parametrize("format_version", range(1, ev.LEDGER_FORMAT_VERSION + 1))
def test_every_format_is_subset_of_stored_types(format_version):
    assert read_schema(format_version) - describe_stored_types() == set()


def test_every_event_has_explicit_tag():
    # Without `tag=`, msgspec uses the class name.
    tags = [event_type.__struct_config__.tag for event_type in get_args(ev.AnyEvent)]
    assert [tag for tag in tags if not re.fullmatch("[a-z_]+", tag)] == []


def test_shard_loss_reason_is_the_stored_text():
    assert SHARD_LOST_REASON == "its shard stopped early"


def test_commit_status_digest_matches_markers_of_format_1():
    status = CommitStatusView("pending", "Needs 1 approval.")
    assert compute_digest(("a" * 40, status)) == "47d130ad5d289484e91a2aa6676a1149"
