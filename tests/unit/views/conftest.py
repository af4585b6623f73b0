"""Fixtures that build run states for the view tests."""

import pytest

from tests.support.run_state_builder import RunStateBuilder


@pytest.fixture
def run_builder_factory(tmp_path):
    return lambda spec, **start_event_fields: RunStateBuilder(tmp_path, spec, **start_event_fields)
