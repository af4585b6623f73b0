"""A fuzz test: reading a corrupt ledger either succeeds or raises `ZooError`, so commands never print a traceback."""

import json
import os
import random
from collections import Counter

from gitflow_zoo.errors import ZooError
from gitflow_zoo.storage import ledger
from gitflow_zoo.views import terminal
from gitflow_zoo.views.event_log import format_log_entry
from gitflow_zoo.views.status_json import build_status_json

LEDGER_BRANCH = "zoo/local/ledger"
CASE_COUNT = int(os.environ.get("ZOO_FUZZ_CASES", "60"))
EDGE_CASE_VALUES = [
    None,
    True,
    -1,
    0,
    10**30,
    1e308,
    "",
    "x",
    "a/b",
    "\n",
    "../..",
    "0" * 40,
    "100644 zz",
    [],
    {},
    [[]],
    {"x": {}},
]
EDGE_CASE_TIMESTAMPS = ["2027-01-01T00:00:00", "0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59Z"]


def iter_json_locations(value):
    """Yield `(container, key)` for every object member and array element in the JSON `value`, recursively."""
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from iter_json_locations(value[key])


def mutate_events(rng, event_lines):
    """Return a ledger commit message in which one event is deleted, inserted or modified.

    The JSON syntax, sequence numbers and chain digest are valid, so that the mutation passes the integrity checks.
    """
    event_count = rng.choice([len(event_lines), rng.randrange(2, len(event_lines))])
    events = [json.loads(line) for line in event_lines[:event_count]]
    index, mutation_selector = rng.randrange(len(events)), rng.random()
    if mutation_selector < 0.1:
        del events[index]
    elif mutation_selector < 0.3:
        events.insert(max(index, 1), json.loads(rng.choice(event_lines)))
    else:
        target_index = 0 if mutation_selector < 0.45 else -1 if mutation_selector < 0.6 else index
        container, key = rng.choice(list(iter_json_locations(events[target_index])))
        same_key_values = [
            other_container[other_key] for other_container, other_key in iter_json_locations(events) if other_key == key
        ]
        same_key_values += EDGE_CASE_TIMESTAMPS * (key in ("time", "until"))
        if (mutation_selector := rng.random()) < 0.3:
            value = container.pop(key)
            if mutation_selector < 0.1 and isinstance(container, dict):
                container["x"] = value
        else:
            replacement = rng.choice(same_key_values if mutation_selector < 0.6 else EDGE_CASE_VALUES)
            container[key] = json.loads(json.dumps(replacement))
    body = "\n".join(json.dumps(event | {"seq": seq}) for seq, event in enumerate(events, 1)).encode()
    return build_commit_message(body)


def mutate_bytes(rng, event_lines):
    """Return a ledger commit message in which one byte is deleted or replaced."""

    def corrupt_byte(data):
        index = rng.randrange(len(data))
        replacement = rng.choice([b"", b"\xff", b"\n", b"\n\n", b"[" * 9999, "²".encode()])
        return data[:index] + replacement + data[index + 1 :]

    subject_and_body, _, trailers = build_commit_message(body := b"\n".join(event_lines)).rpartition(b"\n\n")
    candidates = [
        build_commit_message(corrupt_byte(body)),
        corrupt_byte(build_commit_message(body)),
        subject_and_body + b"\n\n" + corrupt_byte(trailers),
    ]
    return rng.choice(candidates)


def build_commit_message(body):
    """Return the commit message of a root batch that contains `body` and a valid chain digest."""
    chain_digest = ledger.compute_chain_digest("", body).encode()
    return b"damaged\n\n%s\n\nZoo-Format: 1\nZoo-Seq: 1\nZoo-Seal: %s\n" % (body, chain_digest)


def read_and_render_run(zoo):
    zoo.runs()
    zoo.verify("local")
    state = zoo.read("local")
    build_status_json(state)
    terminal.render_run_status(state, "zoo", True)
    for event in state.events:
        format_log_entry(event)


def test_corrupt_ledger_is_read_or_raises_zoo_error(snapshot_clone_factory, project):
    snapshot_clone_factory()
    outcome_counts = Counter()
    with project.open_zoo() as zoo:
        objects = zoo.store.objects
        tip = objects.resolve_commit(LEDGER_BRANCH)
        event_lines = [line for batch in ledger.read_batches(objects, tip) for line in batch.body.split(b"\n")]
        for seed in range(CASE_COUNT):
            rng = random.Random(seed)
            message = (mutate_bytes if seed % 5 == 0 else mutate_events)(rng, event_lines)
            corrupt_commit = objects.write_commit(objects.read_commit(tip).tree, [], message)
            (project.root / ".git/refs/heads" / LEDGER_BRANCH).write_text(f"{corrupt_commit}\n")
            try:
                read_and_render_run(zoo)
                outcome_counts["read"] += 1
            except ZooError:
                outcome_counts["refused"] += 1
            except Exception as error:
                error.add_note(f"seed {seed}")
                raise
    assert min(outcome_counts["read"], outcome_counts["refused"]) > CASE_COUNT // 10
