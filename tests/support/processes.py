"""Finding a stage's process from outside its PID namespace, where the id that the stage sees means nothing."""

import os

import psutil

UNIQUE_SLEEP_SECONDS = f"600.{os.getpid()}"


def find_sleep_processes():
    """Return the running `sleep UNIQUE_SLEEP_SECONDS` processes, which only this test process's stages start."""
    processes = psutil.process_iter(["cmdline"])
    return [process for process in processes if process.info["cmdline"] == ["sleep", UNIQUE_SLEEP_SECONDS]]
