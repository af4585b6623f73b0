"""A fuzzer that sends SIGKILL to `zoo` processes at random points until each run completes, then checks invariants.

    python -m tests.integration.safety.kill_fuzzer 500

Each run has parallel items, a gate that is rejected once and then approved, a non-idempotent stage and a `once`
stage. Each kill targets the engine process and, with probability 0.5, its git subprocesses too.
"""

import argparse
import contextlib
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from gitflow_zoo.engine.reviews.signal_exchange import read_signals
from tests.fakes.github import FakeGitHub
from tests.support.project import ProjectDriver

SIDE_EFFECT_SCRIPT = 'echo "$ZOO_TASK" >>"$HOME/trace"'
SPEC = {
    "artifacts": {"part": "parts/{{ key }}.txt", "book": "book.txt", "copy": "copy.txt"},
    "gates": {"review": {}},
    "stages": {
        "parts": {
            "foreach": "['a', 'b', 'c']",
            "run": 'echo "$ZOO_KEY" >"$ZOO_OUTPUT_PART"',
            "outputs": ["part"],
            "idempotent": True,
        },
        "book": {
            "run": 'cat $ZOO_INPUT_PART >"$ZOO_OUTPUT_BOOK"; echo "round $ZOO_ROUND" >>"$ZOO_OUTPUT_BOOK"',
            "inputs": ["part"],
            "outputs": ["book"],
            "gate": "review",
            "idempotent": True,
        },
        "copy": {"run": 'cp book.txt "$ZOO_OUTPUT_COPY"', "inputs": ["book"], "outputs": ["copy"], "retries": 1},
        "bill": {"run": f"{SIDE_EFFECT_SCRIPT}; sleep 0.01", "depends_on": ["book"]},
        "send": {"run": f"sleep 0.01; {SIDE_EFFECT_SCRIPT}", "depends_on": ["copy", "bill"], "once": True},
    },
}


class KillFuzzer:
    def __init__(self, seed):
        self.rng, self.counts = random.Random(seed), Counter()

    def complete_run(self, use_github, max_kill_count):
        """Drive a new run to completion with at most `max_kill_count` kills, and assert its invariants."""
        with (
            tempfile.TemporaryDirectory() as temporary_directory,
            FakeGitHub(Path(temporary_directory, "github")) as fake_github,
        ):
            project = ProjectDriver(Path(temporary_directory))
            project.write_spec(SPEC)
            if use_github:
                project.push_to_github(fake_github, "alice")
            kill_limit = self.counts["kills"] + max_kill_count
            for _ in range(max_kill_count + 20):
                command = self._choose_next_command(project, use_github)
                may_kill = self.counts["kills"] < kill_limit
                has_exited = self._run_command(project, command or ["sync", "r1"], may_kill)
                if has_exited and not command:
                    break
            self._assert_invariants(project, fake_github if use_github else None)
        self.counts["runs on GitHub" if use_github else "local runs"] += 1

    def _choose_next_command(self, project, use_github):
        """Return the arguments of the command that a user would run next, or None if the run has ended.

        A killed command may have left its signal in the queue, so pending signals are synced first.
        """
        with project.open_zoo() as zoo:
            state = zoo.read("r1") if zoo.exists("r1") else None
            pending_signals = state and read_signals(zoo.run_repository.find_run("r1"))
        if state is None:
            return ["run", "flow", "--id", "r1", *["--github"] * use_github]
        if state.terminal_status:
            return None
        in_doubt_task_ids = [task.id for task in state.tasks if task.status == "in_doubt"]
        if pending_signals or state.status != "waiting_gate":
            return ["sync", "r1"]
        if in_doubt_task_ids:
            self.counts["in doubt"] += 1
            task_id = in_doubt_task_ids[0]
            return ["resolve", "r1", task_id, "--done" if task_id in project.trace else "--retry"]
        return ["reject", "r1", "-m", "Again."] if state.tasks["book"].round == 1 else ["approve", "r1"]

    def _run_command(self, project, command, may_kill):
        """Run `command`, and return True if it exited without being killed."""
        engine = project.spawn_cli(*command)
        if may_kill and self.rng.random() < 0.9:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._kill_after_random_writes(engine)
        output = engine.communicate()[0]
        assert engine.returncode in (0, -9), output
        self.counts["kills"] += engine.returncode == -9
        return engine.returncode == 0

    def _kill_after_random_writes(self, engine):
        """Kill `engine` after a random number of write system calls.

        Elapsed time is unsuitable as a trigger: it varies with machine load, and a command spends most of it on
        startup, when a kill cannot lose any state.
        """
        process = psutil.Process(engine.pid)
        write_threshold = self.rng.randrange(2, self.rng.choice([40, 150, 300]))
        while engine.poll() is None and process.io_counters().write_count < write_threshold:
            time.sleep(0.001)
        if engine.poll() is None:
            process.suspend()
            git_processes = []
            with contextlib.suppress(psutil.NoSuchProcess):
                git_processes = [child for child in process.children(recursive=True) if child.name().startswith("git")]
            engine.kill()
            for git_process in git_processes if self.rng.random() < 0.5 else ():
                with contextlib.suppress(psutil.NoSuchProcess):
                    git_process.kill()

    def _assert_invariants(self, project, fake_github):
        run_git = fake_github.repository.run_git if fake_github else project.run_git
        assert project.read_state().status == "completed"
        assert run_git("show", "zoo/r1/main:copy.txt") == "a\nb\nc\nround 2"
        assert project.trace == ["bill", "send"], f"unexpected side effects: {project.trace}"
        assert run_git("log", "--format=%s", "zoo/r1/main").count("book: round") == 2
        assert project.verify_run() == []
        project.run_git("fsck", "--strict")
        if fake_github:
            run_git("fsck", "--strict")
            issues = fake_github.issues_by_number.values()
            comment_bodies = [comment.body for issue in issues for comment in issue.comments]
            engine_comments = [body for body in comment_bodies if not body.startswith("/zoo")]
            assert len(engine_comments) == len(set(engine_comments)), engine_comments
            assert len(fake_github.issues) == 1, fake_github.write_requests
            # CLI commands may decide the gate before any engine runs long enough to open its pull request.
            assert [pull.branch for pull in fake_github.pulls] in (["zoo/r1/gate/book", "zoo/r1/main"], ["zoo/r1/main"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kills", type=int)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    fuzzer, run_count = KillFuzzer(arguments.seed), 0
    while (remaining_kill_count := arguments.kills - fuzzer.counts["kills"]) > 0:
        run_count += 1
        fuzzer.complete_run(use_github=run_count % 4 == 0, max_kill_count=min(remaining_kill_count, 15))
        print(dict(fuzzer.counts), flush=True)


if __name__ == "__main__":
    main()
