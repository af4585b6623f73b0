"""Measures what each sandbox level adds to a command, as the slope of a chain's time over its length."""

import json
import statistics

from harness import Sandbox, install_engine

LEVELS = ("none", "process", "strict")
SHORT_LENGTH, LONG_LENGTH = 10, 310
ROUND_COUNT = 7


def time_chain(zoo_program: object, level: str, length: int) -> float:
    """Return the seconds of one `zoo run` with `length` stages that run `/bin/true`, one after another."""
    stages = {f"s{index}": {"depends_on": [f"s{index - 1}"] if index else []} for index in range(length)}
    with Sandbox() as sandbox:
        spec = {"defaults": {"run": "/bin/true", "sandbox": level}, "stages": stages}
        (sandbox.root / "chain.yml").write_text(json.dumps(spec))
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add the spec"]):
            sandbox.run_git(*arguments)
        measurement, output = sandbox.run_timed(zoo_program, "run", "chain.yml")
    if "completed" not in output:
        raise SystemExit(f"The run did not complete:\n{output}")
    return measurement.seconds


def main() -> None:
    zoo_program = install_engine("zoo") / "zoo"
    samples: dict[tuple[str, int], list[float]] = {}
    for _ in range(ROUND_COUNT):
        for key in ((level, length) for level in LEVELS for length in (SHORT_LENGTH, LONG_LENGTH)):
            samples.setdefault(key, []).append(time_chain(zoo_program, *key))
    medians = {key: statistics.median(seconds) * 1000 for key, seconds in samples.items()}
    slopes = {
        level: (medians[level, LONG_LENGTH] - medians[level, SHORT_LENGTH]) / (LONG_LENGTH - SHORT_LENGTH)
        for level in LEVELS
    }
    print(f"| level | ms for each further task | more than `none` | ms for a run of {SHORT_LENGTH} tasks |")
    print("| --- | --- | --- | --- |")
    for level, slope in slopes.items():
        print(f"| {level} | {slope:.1f} | {slope - slopes['none']:.1f} | {medians[level, SHORT_LENGTH]:.0f} |")


if __name__ == "__main__":
    main()
