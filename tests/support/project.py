"""A driver for a real git repository with a spec, operated through the public API and the CLI."""

import json
import os
import subprocess
import sys
import textwrap
import time

from gitflow_zoo.api import Zoo
from gitflow_zoo.views.status_json import build_status_json
from tests.fakes.clock import FakeClock

ALICE, BOB, CAROL = "alice@example.com", "bob@example.com", "carol@example.com"
UNREACHABLE_URL = "http://127.0.0.1:9"


def wait_until(condition, timeout_seconds=30):
    """Poll `condition` until it returns a truthy value, and return that value. Fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_seconds} s"
        time.sleep(0.01)
    return result


class ProjectDriver:
    """A test repository. By default the user is Alice, the spec is `flow` and the run id is `r1`.

    `run_spec`, `sync_run` and `send_command` call the engine in this process and return its `State`. `run_cli` runs
    `zoo` as a subprocess. A stage can record its attempts with `echo WORD >> "$HOME/trace"`; `trace` lists the words.
    """

    def __init__(self, home, root=None):
        self.home, self.root = home, root or home / "repo"
        self.python_command = (sys.executable,)
        """How `run_cli` starts Python, which may be as another user."""
        self.clock = FakeClock()
        """The clock of the engines that run in this process."""
        self.environ = {
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
            "HOME": str(home),
            "TMPDIR": str(home),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GITHUB_API_URL": UNREACHABLE_URL,
            "GITHUB_SERVER_URL": UNREACHABLE_URL,
            "GITEA_SERVER_URL": f"{UNREACHABLE_URL}/gitea",
            "ANTHROPIC_BASE_URL": UNREACHABLE_URL,
        }
        if root is None:
            self.root.mkdir()
            self.run_git("init", "-q", "-b", "main", "--template=")
            self.commit_files({"README.md": "A project.\n"})

    def build_environ(self, by=ALICE):
        identity = {"user.email": by, "user.name": by.partition("@")[0]} if by else {}
        git_config = {f"GIT_CONFIG_KEY_{index}": key for index, key in enumerate(identity)}
        git_config |= {f"GIT_CONFIG_VALUE_{index}": value for index, value in enumerate(identity.values())}
        return self.environ | git_config | {"GIT_CONFIG_COUNT": str(len(identity))}

    def run_git(self, *args, by=ALICE, check=True):
        environ = self.build_environ(by)
        result = subprocess.run(["git", *args], cwd=self.root, env=environ, capture_output=True, text=True)
        assert not check or result.returncode == 0, result.stderr
        return result.stdout.removesuffix("\n")

    def write_files(self, files):
        """Write `files`, which maps paths to text or bytes. A value of None deletes the file."""
        for relative_path, content in files.items():
            path = self.root / relative_path
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def commit_files(self, files, branch=None, by=ALICE, message="Change files"):
        """Commit `files` and return the commit id. With `branch`, commit on that branch and switch back to `main`."""
        if branch:
            self.run_git("switch", "-q", branch)
        self.write_files(files)
        self.run_git("add", "-f", "--", *files)
        self.run_git("commit", "-q", "-m", message, by=by)
        commit = self.run_git("rev-parse", "HEAD")
        if branch:
            self.run_git("switch", "-q", "main")
        return commit

    def merge_gate_branch(self, branch, *options, run="r1", by=ALICE):
        """Merge the gate branch `branch` into the run's main branch with `git merge`."""
        self.run_git("switch", "-q", f"zoo/{run}/main")
        self.run_git("merge", "-q", "--no-edit", *options, branch, by=by)
        if "--squash" in options:
            self.run_git("commit", "-q", "--no-edit", by=by)
        self.run_git("switch", "-q", "main")

    def create_clone(self, name="clone", *options, source=None):
        self.run_git("clone", "-q", *options, str(source or self.root), str(self.home / name))
        clone = ProjectDriver(self.home, self.home / name)
        clone.environ, clone.clock = dict(self.environ), self.clock
        return clone

    def push_to_github(self, github, login):
        """Add the fake GitHub as `origin`, push `main`, and use the token of `login` from now on."""
        self.run_git("remote", "add", "origin", str(github.path))
        self.run_git("push", "-q", "origin", "main")
        self.environ |= github.build_environ(login)

    def write_spec(self, spec, name="flow"):
        """Write `spec`, which is YAML text or a mapping, to `specs/{name}.yml` without committing it."""
        content = textwrap.dedent(spec) if isinstance(spec, str) else json.dumps(spec)
        self.write_files({f"specs/{name}.yml": content})

    def open_zoo(self, by=ALICE, listener=None):
        return Zoo(self.root, environ=self.build_environ(by), listener=listener, clock=self.clock)

    def run_spec(self, spec=None, params=None, *, run="r1", name="flow", by=ALICE, github=False):
        if spec is not None:
            self.write_spec(spec, name)
        with self.open_zoo(by) as zoo:
            zoo.start(name, params or {}, run=run, github=github)
            return zoo.sync(run)

    def sync_run(self, run="r1"):
        with self.open_zoo() as zoo:
            return zoo.sync(run)

    def send_command(self, kind, task=None, text="", *, run="r1", by=ALICE, **options):
        with self.open_zoo(by) as zoo:
            return zoo.act(run, kind, task=task, text=text, **options)

    def read_state(self, run="r1"):
        with self.open_zoo() as zoo:
            return zoo.read(run)

    def get_status_report(self, run="r1"):
        """Return the data that `zoo status --json` prints."""
        return build_status_json(self.read_state(run))

    def verify_run(self, run="r1"):
        with self.open_zoo() as zoo:
            return zoo.verify(run)

    def run_cli(self, *args, by=ALICE, expected_exit_code=0, cwd=None, **options):
        command = [*self.python_command, "-m", "gitflow_zoo", *args]
        options.setdefault("input", "")
        result = subprocess.run(
            command, cwd=cwd or self.root, env=self.build_environ(by), capture_output=True, text=True, **options
        )
        assert expected_exit_code is None or result.returncode == expected_exit_code, result.stdout + result.stderr
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def spawn_cli(self, *args, by=ALICE):
        """Start `zoo` in a new process group and return the process without waiting for it."""
        command, pipe = [sys.executable, "-m", "gitflow_zoo", *args], subprocess.PIPE
        streams = {"stdin": subprocess.DEVNULL, "stdout": pipe, "stderr": subprocess.STDOUT}
        return subprocess.Popen(
            command, cwd=self.root, env=self.build_environ(by), text=True, process_group=0, **streams
        )

    def read_file(self, path, branch="zoo/r1/main"):
        """Return the text of `path` on `branch`, or None if it does not exist."""
        result = subprocess.run(
            ["git", "show", f"{branch}:{path}"], cwd=self.root, env=self.build_environ(), capture_output=True
        )
        return result.stdout.decode() if result.returncode == 0 else None

    def dump_refs(self):
        return self.run_git("for-each-ref", "--format=%(refname) %(objectname)")

    @property
    def trace(self):
        trace_path = self.home / "trace"
        return trace_path.read_text().split() if trace_path.exists() else []


def get_task_statuses(state):
    return {task.id: task.status for task in state.tasks}
