"""Fixtures for the tests of a workspace's content."""

import pytest


@pytest.fixture(params=[True, False], ids=["checkout", "no-checkout"])
def has_checkout(request):
    return request.param
