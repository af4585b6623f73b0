"""Count the input tokens that the items of a `foreach` write to and read from the fake Messages API's prompt cache.

After ./zoo-test has installed the fake's dependencies: .venv/bin/python benchmarks/prompt_cache.py
"""

import time
from pathlib import Path

from harness import Sandbox, check_equal, format_table, install_engine

from tests.fakes.messages_api import FakeMessagesAPI, make_model_response, make_write_call

ITEM_COUNT = 16
FIRST_TOKEN_SECONDS = 1.0
PRICE_FACTORS = {"input_tokens": 1.0, "cache_creation_input_tokens": 1.25, "cache_read_input_tokens": 0.1}


def respond_after_delay(_request: dict) -> dict:
    time.sleep(FIRST_TOKEN_SECONDS)
    return make_model_response(make_write_call("part", "Done.\n"))


def measure_concurrency(zoo_executable: Path, concurrency: int) -> list[str]:
    """Return the table row of a run whose items all read one input of 40 kB."""
    write_stage = {"foreach": list(range(ITEM_COUNT)), "role": "writer", "prompt": "Write part {{ item }}."}
    spec = {
        "concurrency": concurrency,
        "roles": {"writer": {"kind": "agent"}},
        "artifacts": {"brief": "brief.txt", "part": "parts/{{ key }}.txt"},
        "stages": {
            "brief": {"run": "seq 100000 105714 > brief.txt", "outputs": "brief"},
            "write": write_stage | {"inputs": "brief", "outputs": "part"},
        },
    }
    with Sandbox() as sandbox, FakeMessagesAPI(respond_after_delay, has_prompt_cache=True) as api:
        sandbox.environ |= api.environ
        sandbox.create_repository()
        sandbox.write_spec(spec)
        measurement, _ = sandbox.run_timed(zoo_executable, "run", "flow.yml", "--id", "r")
    check_equal(len(api.cache_usages), ITEM_COUNT)
    totals = {name: sum(usage[name] for usage in api.cache_usages) for name in PRICE_FACTORS}
    relative_cost = sum(totals[name] * factor for name, factor in PRICE_FACTORS.items()) / sum(totals.values())
    miss_count = sum(not usage["cache_read_input_tokens"] for usage in api.cache_usages)
    counts = (concurrency, miss_count, totals["cache_creation_input_tokens"], totals["cache_read_input_tokens"])
    return [*(f"{count:,}" for count in counts), f"{relative_cost:.2f}x", f"{measurement.seconds:.1f}"]


if __name__ == "__main__":
    executable = install_engine("zoo") / "zoo"
    header = ["concurrency", f"misses of {ITEM_COUNT}", "tokens written", "tokens read", "cost / uncached", "seconds"]
    print(format_table(header, [measure_concurrency(executable, concurrency) for concurrency in (4, ITEM_COUNT)]))
