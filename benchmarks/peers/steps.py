"""The commands that the peer engines' steps run."""

import subprocess

MAX_CONCURRENCY = 16
NO_OP_COMMAND = ["/bin/true"]
SLEEP_COMMAND = ["sleep", "0.1"]


def build_write_command(name: str) -> list[str]:
    return ["sh", "-c", rf"head -c 2048 /dev/zero | tr '\0' x > {name}.txt"]


def run_command(command: list[str]) -> int:
    """Run `command` and return 1, so that callers can sum the results into a step count."""
    subprocess.run(command, check=True)
    return 1
