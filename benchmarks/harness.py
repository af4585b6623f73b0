"""Installs the benchmarked engines and times them as whole processes. Requires only the standard library."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

BENCHMARKS_DIRECTORY = Path(__file__).resolve().parent
VENVS_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gitflow-zoo-benchmarks"
REQUIREMENTS_BY_ENGINE = {
    "zoo": [str(BENCHMARKS_DIRECTORY.parent)],
    "burr": ["apache-burr==0.43.0"],
    # Burr's parallel actions need pydantic. Burr imports it whenever it is installed, which would slow the rest.
    "burr-parallel": ["apache-burr[tracking-client]==0.43.0"],
    "dbos": ["dbos==3.9.0"],
    "langgraph": ["langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.2.0"],
    "spec-kit": ["specify-cli==1.2.3"],
}
ISOLATION_ENVIRON = {"LANGSMITH_TRACING": "false", "DO_NOT_TRACK": "1", "GIT_CONFIG_NOSYSTEM": "1"}
API_URL_VARIABLES = ("GITHUB_API_URL", "GITHUB_SERVER_URL", "ANTHROPIC_BASE_URL")
UNREACHABLE_API_ENVIRON = dict.fromkeys(API_URL_VARIABLES, "http://127.0.0.1:9")

# A child process inherits its parent's peak RSS, so a separate minimal process spawns and times each command.
TIMER_SCRIPT = """
import os, sys, time
start_time = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
seconds = time.perf_counter() - start_time
with open(sys.argv[1], "w") as result_file:
    print(seconds, usage.ru_maxrss, usage.ru_utime + usage.ru_stime, file=result_file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Measurement(NamedTuple):
    """The wall-clock time and peak memory of one or more commands."""

    seconds: float = 0.0
    peak_mebibytes: float = 0.0
    """The peak resident set size of the largest process."""
    cpu_seconds: float = 0.0
    """User and system time, including that of the descendants that were waited for."""

    def combine_sequential(self, other: Measurement) -> Measurement:
        peak_mebibytes = max(self.peak_mebibytes, other.peak_mebibytes)
        return Measurement(self.seconds + other.seconds, peak_mebibytes, self.cpu_seconds + other.cpu_seconds)


def install_engine(engine_name: str) -> Path:
    """Install `engine_name` in its own virtual environment and return the `bin` directory.

    zoo is reinstalled on every call, with any new dependency, because pip always rebuilds a local directory.
    """
    venv_directory = VENVS_DIRECTORY / engine_name
    requirements = REQUIREMENTS_BY_ENGINE[engine_name]
    marker_path = venv_directory / "installed"
    pip_command = [venv_directory / "bin/python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if not marker_path.exists() or marker_path.read_text() != str(requirements):
        print(f"Installing {engine_name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", venv_directory], check=True)
        subprocess.run([*pip_command, *requirements], check=True)
        marker_path.write_text(str(requirements))
    elif engine_name == "zoo":
        subprocess.run([*pip_command, *requirements], check=True)
    return venv_directory / "bin"


class Sandbox:
    """A temporary directory with its own HOME and TMPDIR, so that no round warms a cache for the next."""

    def __init__(self) -> None:
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="zoo-bench-")
        self.home = Path(self._temporary_directory.name)
        self.root = self.home / "work"
        self.root.mkdir()
        self.environ = {"PATH": os.environ["PATH"], "HOME": str(self.home), "TMPDIR": str(self.home), "LANG": "C.UTF-8"}
        self.environ |= {"SHELL": "/bin/bash"} | ISOLATION_ENVIRON | UNREACHABLE_API_ENVIRON
        (self.home / ".gitconfig").write_text("[user]\nname = bench\nemail = bench@example.com\n[gc]\nauto = 0\n")

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *_: object) -> None:
        self._temporary_directory.cleanup()

    def run_timed(self, *command: object) -> tuple[Measurement, str]:
        """Run `command` and return its measurement and standard output. Exit if it fails."""
        result_path = self.home / "measurement"
        argv = [sys.executable, "-S", "-c", TIMER_SCRIPT, result_path, *map(str, command)]
        result = subprocess.run(argv, cwd=self.root, env=self.environ, input="", capture_output=True, text=True)
        if result.returncode:
            raise SystemExit(f"{command} exited with {result.returncode}:\n{result.stderr[-2000:]}")
        seconds, max_rss, cpu_seconds = map(float, result_path.read_text().split())
        peak_mebibytes = max_rss / (2**20 if sys.platform == "darwin" else 2**10)
        return Measurement(seconds, peak_mebibytes, cpu_seconds), result.stdout

    def run_git(self, *args: str, stdin: bytes = b"") -> str:
        command = ["git", *args]
        result = subprocess.run(command, cwd=self.root, env=self.environ, input=stdin, capture_output=True, check=True)
        return result.stdout.decode().strip()

    def create_repository(self, file_count: int = 1, commit_count: int = 1) -> None:
        """Create a repository that is packed like a clone, with 1 KiB files in directories of 50."""
        self.run_git("init", "-q", "-b", "main")
        stream = []
        for commit_index in range(commit_count):
            timestamp = 10**9 + commit_index
            stream.append(f"commit refs/heads/main\ncommitter b <b@example.com> {timestamp} +0000\ndata 1\nc\n")
            for file_index in range(file_count) if commit_index == 0 else [commit_index % file_count]:
                text = f"file {file_index} in commit {commit_index}\n".ljust(1024, ".")
                stream.append(f"M 644 inline src/{file_index // 50}/{file_index}.txt\ndata {len(text)}\n{text}\n")
        self.run_git("fast-import", "--quiet", stdin="".join(stream).encode())
        self.run_git("reset", "-q", "--hard")

    def write_spec(self, spec: dict) -> None:
        (self.root / "flow.yml").write_text(json.dumps(spec, indent=1))

    def flush_disk_writes(self) -> None:
        """Flush the setup's dirty pages, which would otherwise slow down the engine's first fsync."""
        os.sync()


def check_equal(actual: object, expected: object) -> None:
    if actual != expected:
        raise SystemExit(f"Wrong result: expected {expected!r}, got {str(actual)[:500]}")


def format_table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
