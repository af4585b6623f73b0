"""Tests that one item of a `foreach` writes the shared prefix to the model's prompt cache, and the others read it."""

import itertools
import threading
import time

import pytest

from gitflow_zoo.agents import prompt_cache
from tests.fakes.messages_api import FakeMessagesAPI, make_error_response, make_model_response, make_write_call

ITEM_COUNT = 3
WRITE_RESPONSE = make_model_response(make_write_call("part", "Done.\n"))


def run_items(project, respond):
    """Run the items with the script `respond`, and return whether each response read from the cache."""
    write_stage = {"foreach": list(range(ITEM_COUNT)), "role": "writer", "prompt": "Write {{ item }}."}
    spec = {
        "roles": {"writer": {"kind": "agent"}},
        "artifacts": {"brief": "brief.txt", "part": "parts/{{ key }}.txt"},
        "stages": {"write": write_stage | {"inputs": "brief", "outputs": "part"}},
    }
    # The path makes the prefix unique, because the process remembers the prefixes of earlier tests.
    project.commit_files({"brief.txt": f"{project.root}\n" + "A line of the brief.\n" * 400})
    with FakeMessagesAPI(respond, has_prompt_cache=True) as model:
        project.environ |= model.environ
        assert project.run_spec(spec).status == "completed"
    return [usage["cache_read_input_tokens"] > 0 for usage in model.cache_usages]


@pytest.mark.parametrize("failure_count", [0, 1])
def test_one_item_writes_prefix_and_others_read_it_concurrently(project, failure_count):
    request_indexes, reader_barrier = itertools.count(), threading.Barrier(ITEM_COUNT - 1, timeout=30)

    def respond(_request):
        if (request_index := next(request_indexes)) > failure_count:
            reader_barrier.wait()
        else:
            time.sleep(0.3)  # Requests that did not wait would arrive before this response begins.
        return make_error_response(529) if request_index < failure_count else WRITE_RESPONSE

    assert run_items(project, respond) == [False, True, True]


def test_items_stop_waiting_for_response_that_does_not_begin(project, monkeypatch):
    monkeypatch.setattr(prompt_cache, "MAX_WAIT_SECONDS", 0.1)
    barrier = threading.Barrier(ITEM_COUNT, timeout=30)

    def respond(_request):
        barrier.wait()
        return WRITE_RESPONSE

    assert run_items(project, respond) == [False] * ITEM_COUNT
