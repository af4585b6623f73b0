"""A short run of the SIGKILL fuzzer."""

from tests.integration.safety.kill_fuzzer import KillFuzzer


def test_repeatedly_killed_run_completes_without_duplicate_side_effects():
    fuzzer = KillFuzzer(seed=0)
    fuzzer.complete_run(use_github=False, max_kill_count=5)
    assert fuzzer.counts["kills"]
