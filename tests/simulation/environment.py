"""The simulated environment of one run: its machines, its workers and the injected faults."""

import contextlib
import hashlib
import json
import os
import shutil
from collections import Counter

from msgspec.structs import replace

from gitflow_zoo.api import Zoo
from gitflow_zoo.core.transcripts import TranscriptEntry
from gitflow_zoo.core.values import Question, Usage
from gitflow_zoo.errors import ZooError
from gitflow_zoo.execution.job import JobOutcome
from tests.fakes.github import FakeGitHub
from tests.simulation.invariants import INJECTION_TEXT, SECRET, InvariantChecker, InvariantViolation, check_invariant
from tests.simulation.loose_repository import LooseObjectRepository
from tests.simulation.patches import EngineClock, SimulatedClock
from tests.simulation.spec_generator import SENIOR_LOGIN, add_groups_and_allowed_failures, generate_random_spec

FAULTS_BY_OPERATION = {
    "object": ["crash", "disk full"],
    "log write": ["crash", "crash after"],
    "ref": ["crash", "crash after", "torn write", "disk full", "interleave"],
    "push": ["crash", "crash after", "rejected", "response lost", "interleave", "interleave"],
    "api": ["crash", "crash after", "rejected", "response lost", "interleave"],
    "read": ["rejected", "interleave"],
    "effect": ["crash", "crash after", "interleave", "interleave"],
    "wait": ["crash", "interleave", "interleave"],
}
FAULT_PROBABILITY_FACTORS = {"object": 0.15, "read": 0.3, "effect": 2}
"""The multiplier of an engine's `fault_probability`, by operation. The default is 1."""

UNFINISHED_OUTCOMES = (
    JobOutcome(status="paused", reason="it has a question", question=Question(text=INJECTION_TEXT)),
    JobOutcome(status="paused", reason="it has used its turns"),
    JobOutcome(status="failed", reason="the API failed"),
)


class SimulatedCrash(BaseException):
    """Simulates `kill -9`. Any write by an exception handler during unwinding raises it again."""


class SimulatedEngine:
    """The fault state and the recorded activity of one sync."""

    def __init__(self, machine, fault_probability):
        self.machine, self.fault_probability = machine, fault_probability
        self.has_crashed = self.is_disk_full = self.has_injected_fault = False
        self.writes, self.finished_work = [], []
        self.has_stale_ledger = False
        """Whether another engine has written to the GitHub API since this engine last fetched a ledger update."""


class SimulationEnvironment:
    def __init__(self, directory, rng, use_github, has_composition=False):
        self.root_directory, self.rng, self.clock = directory, rng, SimulatedClock()
        self.run_id = "r1"
        self.get_identity = (lambda login: login) if use_github else (lambda login: f"{login}@example.com")
        self.checker = self.create_checker()
        self.spec = self.checker.spec
        if has_composition:
            add_groups_and_allowed_failures(self.spec, rng)
        self.trace_lines, self.counters = [], Counter()
        self.engines = []
        """The stack of engines that are syncing. The last one is running, and has interrupted the others."""
        self.clones, self._zoo_by_machine = {}, {}
        self.interleave_action = None
        """A callback that runs a user action or another engine in the middle of a sync."""
        self.are_workers_reliable = False
        self.github = FakeGitHub(directory / "fake-github") if use_github else None
        origin_path = self.github.path if use_github else directory / "laptop/.git"
        self.origin = LooseObjectRepository(origin_path, self.clock)
        base_commit = self.origin.create_commit(None, self.get_initial_files(), "Begin", "alice")
        self.origin.set_branch("main", base_commit)
        if self.github:
            self.github.repository, self.github.get_time = self.origin, lambda: self.clock.now().replace(microsecond=0)
            self.github.add_user(SENIOR_LOGIN)
            for root in (directory / "laptop", directory / "actions"):
                remote_config = f'[remote "origin"]\nurl = {self.github.path}\n'
                self.clones[root] = LooseObjectRepository(
                    root / ".git", self.clock, self.github.path / "objects", remote_config
                )
                self.clones[root].set_branch("main", base_commit)
        (directory / "laptop/specs").mkdir()
        (directory / "laptop/specs/flow.yml").write_text(json.dumps(self.spec))

    @property
    def main_branch(self):
        return f"zoo/{self.run_id}/main"

    def create_checker(self):
        """Return the checker of a new random spec."""
        return InvariantChecker(generate_random_spec(self.rng, self.get_identity), self.clock)

    def get_initial_files(self):
        return {"README": "A project.\n"}

    def close(self):
        for zoo in self._zoo_by_machine.values():
            zoo.store.close()
        if self.github:
            self.github.close()

    def get_zoo(self, machine):
        """Return the cached `Zoo` of `machine`. It keeps its git processes between calls, but no run state."""
        if machine not in self._zoo_by_machine:
            environ = {"PATH": os.environ["PATH"], "TMPDIR": str(self.root_directory), "GIT_CONFIG_NOSYSTEM": "1"}
            environ |= {"KEY": SECRET, "ANTHROPIC_API_KEY": "never-used"}
            if self.github:
                environ |= self.github.build_environ() | {"GITHUB_ACTIONS": str(machine == "actions").lower()}
            repository_root = self.root_directory / ("actions" if machine == "actions" else "laptop")
            self._zoo_by_machine[machine] = Zoo(repository_root, environ=environ, clock=EngineClock(self))
        return self._zoo_by_machine[machine]

    def append_trace(self, text):
        self.trace_lines.append(f"{self.clock.elapsed_seconds:9.1f} {'  ' * len(self.engines)}{text}")

    def run_sync(self, machine, fault_probability=0.0):
        """Run one `zoo sync` on `machine`, and return the engine and the run's state (None if the sync failed).

        `fault_probability` is the base probability of a fault at each operation.
        """
        self.append_trace(f"sync on {machine}")
        if machine == "actions":
            for ref_namespace in ("remotes", "zoo"):
                shutil.rmtree(self.root_directory / "actions/.git/refs" / ref_namespace, ignore_errors=True)
        self.engines.append(engine := SimulatedEngine(machine, fault_probability))
        state = None
        try:
            # The time limit ends an Actions job that is waiting for the laptop's lease.
            state = self.get_zoo(machine).sync(self.run_id, for_seconds=600)
        except SimulatedCrash:
            pass
        except (ZooError, OSError) as error:
            self.append_trace(f"sync failed: {error}")
            check_invariant(engine.has_injected_fault, 2, f"a sync failed without an injected fault: {error}")
        finally:
            self.engines.pop()
        self.get_zoo(machine).store.objects.unwritten_objects.clear()
        self.checker.engine_by_task = {
            task: owner for task, owner in self.checker.engine_by_task.items() if owner is not engine
        }
        # Results that the laptop could not push are stored only locally, so other machines may repeat the work.
        if not engine.has_crashed and (state or not self.github):
            self.checker.persisted_work.update(engine.finished_work)
        self.counters["syncs"] += 1
        return engine, state

    def sleep(self, seconds):
        self.clock.sleep(max(seconds, 1) * (10 if seconds == 20 else 1))

    @contextlib.contextmanager
    def inject_fault(self, operation):
        """Wrap one `operation`, and yield the fault that the caller must simulate, or None."""
        engine, fault = self.engines[-1] if self.engines else None, None
        if engine and engine.has_crashed:
            raise SimulatedCrash
        self.clock.sleep(0.001)
        if engine and self.rng.random() < engine.fault_probability * FAULT_PROBABILITY_FACTORS.get(operation, 1):
            fault, engine.has_injected_fault = self.rng.choice(FAULTS_BY_OPERATION[operation]), True
            self.append_trace(f"{fault} at {operation}")
            self.counters[f"{fault} at {operation}"] += 1
            engine.is_disk_full |= fault == "disk full"
            engine.has_crashed = fault == "crash"
            if fault == "interleave":
                self.interleave_action()
        if engine and engine.has_crashed:
            raise SimulatedCrash
        if engine and operation not in ("read", "wait"):
            engine.writes.append(operation)
        if engine and operation == "api":
            self.checker.has_concurrent_posts |= engine.has_stale_ledger
            for suspended_engine in self.engines[:-1]:
                suspended_engine.has_stale_ledger = True
        yield "disk full" if engine and engine.is_disk_full and operation in ("object", "ref") else fault
        if fault in ("crash after", "torn write"):
            engine.has_crashed = True
            raise SimulatedCrash

    @contextlib.contextmanager
    def suspend_engines(self):
        """Hide the running engines, so that the writes of a user's command are not attributed to an engine."""
        engines, self.engines = self.engines, []
        try:
            yield
        finally:
            self.engines = engines

    def record_branch_update(self, branch, old_commit, new_commit):
        self.checker.check_branch_update(self.origin, branch, old_commit, new_commit)
        if new_commit and "/gate/" in branch:
            self.checker.record_files(self.origin.read_files(new_commit))

    def record_api_write(self):
        """Called after GitHub has applied a request other than GET."""

    def record_task_launch(self, task):
        self.checker.check_task_launch(task, self.engines[-1])

    def record_task_end(self, task):
        if self.checker.engine_by_task.get(task) is self.engines[-1]:
            del self.checker.engine_by_task[task]

    def execute_job(self, job):
        """Simulate any worker. An output starts with a digest of its inputs, so that stale outputs are detectable."""
        if job.cancellation_token.cancelled_event.is_set():
            return JobOutcome(status="stopped")
        inputs = {path: (job.workspace / path).read_text() for binding in job.inputs.values() for path in binding.paths}
        with self.inject_fault("effect"):
            self.append_trace(f"{job.task} runs round {job.round}")
            self.counters["attempts"] += 1
            work_key = self.checker.check_job(job, inputs)
        if job.agent:
            job.monitor.record_usage(Usage(calls=1, usd=0.01, input_tokens=self.counters["attempts"]), "model")
        random_value = 1 if self.are_workers_reliable else self.rng.random()
        if random_value < 0.03:
            return JobOutcome(status="exited", reason="it broke")
        outcome = JobOutcome(status="ok")
        round_label = job.round if random_value < 0.7 else ""
        text = f"{format_input_digest_line(inputs)}\n\n\n{job.task} {round_label}\n\n\nthe end\n"
        if "verdict" in job.outputs:
            decision = "approve" if random_value > 0.4 else "reject" if random_value > 0.1 else "deny"
            text = json.dumps({"decision": decision, "notes": "So it is."})
            for file_version in inputs.items() if decision == "approve" else ():
                self.checker.voters_by_file[file_version].add("critic")
        elif random_value < 0.05 and job.outputs:
            text += SECRET
        elif random_value < 0.17 and job.agent:
            outcome = UNFINISHED_OUTCOMES[self.counters["attempts"] % len(UNFINISHED_OUTCOMES)]
            self.counters["unfinished drafts"] += 1
            text = "unfinished\n"
        else:
            self.engines[-1].finished_work.append(work_key)
        for binding in job.outputs.values():
            (job.workspace / binding.paths[0]).write_text(text)
            self.checker.record_files({binding.paths[0]: text})
        transcript = (TranscriptEntry(kind="assistant", text=f"{INJECTION_TEXT} {SECRET}"),)
        return replace(outcome, transcript=transcript if job.agent else ())

    def check_idle_sync(self, machine):
        """Sync without faults, check that another sync performs no writes, and return the run's state."""
        start_seconds = self.clock.elapsed_seconds
        _, state = self.run_sync(machine)
        if state and self.clock.elapsed_seconds - start_seconds >= 600:
            # An Actions job that reaches its time limit dispatches another job.
            _, state = self.run_sync(machine)
        if state is None:
            raise InvariantViolation("invariant 2: a sync did not finish")
        if state.latest_lease_expiry:
            return state
        if state.terminal_status != "cancelled" and (
            main_head := self.origin.read_branch_heads().get(self.main_branch)
        ):
            self.checker.check_main_is_approved(self.origin, main_head)
        engine, state = self.run_sync(machine)
        check_invariant(not engine.writes, 3, f"an idle sync performed writes: {engine.writes}")
        return state


def format_input_digest_line(inputs):
    return f"from {hashlib.sha256(repr(sorted(inputs.items())).encode()).hexdigest()[:12]}"
