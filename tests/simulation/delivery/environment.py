"""The environment of a delivery schedule: workers that change lines of the base, and detection of delivery merges."""

from gitflow_zoo.execution.job import JobOutcome
from tests.fakes.github import BranchProtection
from tests.simulation.delivery.line_history import CODE_PATHS, WORKER_SLOTS, render_files
from tests.simulation.delivery.oracle import DeliveryChecker
from tests.simulation.delivery.spec_generator import generate_delivery_spec
from tests.simulation.environment import SimulationEnvironment
from tests.simulation.invariants import check_invariant

BASE_BRANCH, RESULT_BRANCH = "main", "zoo/r1/result"


class DeliveryEnvironment(SimulationEnvironment):
    def __init__(self, directory, rng, use_github):
        super().__init__(directory, rng, use_github)
        self.history = self.checker.history
        self.checker.read_ledger_text = lambda: self.origin.run_git("log", "--format=%B", "zoo/r1/ledger")
        self.base_head = self.origin.read_branch_heads()[BASE_BRANCH]
        """The last head of the base branch that was checked, or that a user committed directly."""
        self.merged_result_heads = set()
        self.possibly_closed_gate_branches = set()
        self.is_writer_idle = rng.random() < 0.03
        """Whether the writer changes only conflicted lines, so that the run may have nothing to deliver."""
        if self.github and rng.random() < 0.3:
            self.github.branch_protections[BASE_BRANCH] = BranchProtection(required_approval_count=1)
        if self.github and rng.random() < 0.3:
            self.github.allowed_merge_methods = {rng.choice(["merge", "squash", "rebase"])}

    def create_checker(self):
        return DeliveryChecker(generate_delivery_spec(self.rng, self.get_identity), self.clock)

    def get_initial_files(self):
        return self.checker.history.initial_files

    def read_branch_files(self, branch):
        return self.origin.read_files(self.origin.read_branch_heads()[branch])

    def check_base_update(self, is_by_engine):
        """If the base branch has moved from `base_head`, check that change as the merge of a delivery."""
        heads = self.origin.read_branch_heads()
        old_head, self.base_head = self.base_head, heads[BASE_BRANCH]
        if old_head == self.base_head:
            return
        self.counters[f"deliveries merged by {'zoo' if is_by_engine else 'a user'}"] += 1
        self.merged_result_heads.add(heads.get(RESULT_BRANCH))
        is_allowed = not is_by_engine or self.spec.get("deliver") == "merge"
        check_invariant(is_allowed, 7, "zoo moved the base branch without `deliver: merge`")
        old_files, new_files = self.origin.read_files(old_head), self.origin.read_files(self.base_head)
        self.checker.check_delivery_merge(old_files, new_files, is_by_engine)

    def record_api_write(self):
        self.check_base_update(is_by_engine=bool(self.engines))

    def record_branch_update(self, branch, old_commit, new_commit):
        super().record_branch_update(branch, old_commit, new_commit)
        if new_commit and "/gate/" in branch:
            self.checker.record_gate_files(self.origin.read_files(new_commit))
        elif branch == BASE_BRANCH:
            self.check_base_update(is_by_engine=bool(self.engines))

    def mark_gates_possibly_closed(self, should_discard_edits=False):
        self.possibly_closed_gate_branches.update(self.origin.read_branch_heads())
        if should_discard_edits:
            self.checker.open_gate_edits.clear()

    def check_idle_sync(self, machine):
        if self.github:
            # A sync may write as soon as the mergeability is known, so it must be known for both syncs.
            self.github.unknown_mergeability_read_count = 0
        return super().check_idle_sync(machine)

    def execute_job(self, job):
        if job.cancellation_token.cancelled_event.is_set():
            return JobOutcome(status="stopped")
        outcome = super().execute_job(job) if job.task == "plan" else self._execute_code_job(job)
        if outcome.status != "ok":
            self.mark_gates_possibly_closed(should_discard_edits=True)
        return outcome

    def _execute_code_job(self, job):
        files = {path: (job.workspace / path).read_text() for path in CODE_PATHS}
        is_before_gate = job.task == "write" or job.stage.loop
        with self.inject_fault("effect"):
            self.append_trace(f"{job.task} runs round {job.round}")
            self.counters["attempts"] += 1
            self.checker.check_job(job, {} if is_before_gate else files)
        if not self.are_workers_reliable and self.rng.random() < (0.2 if job.stage.loop else 0.02):
            return JobOutcome(status="exited", reason="simulated failure")
        if job.outputs:
            self._write_code(job, files)
        return JobOutcome(status="ok", summary="Changed the code." if job.outputs else "")

    def _write_code(self, job, files):
        """Rewrite one or two random slots, and each slot for which `files` and the open notes show several lines."""
        history, note_texts = self.history, [note.text for note in job.notes]
        seen_tokens = history.group_tokens_by_slot(*files.values(), *note_texts)
        open_tokens = history.group_tokens_by_slot(*files.values(), *note_texts[job.answered_note_count :])
        slots = {slot for slot, tokens in open_tokens.items() if len(tokens) > 1 and slot[0] in CODE_PATHS}
        slots.update(self.rng.sample(WORKER_SLOTS, 0 if self.is_writer_idle else self.rng.choice([1, 2])))
        new_tokens = [history.create_token("worker", slot, seen_tokens[slot]) for slot in sorted(slots)]
        output_files = render_files([*history.find_tokens(*files.values()), *new_tokens])
        self.append_trace(f"  {[f'{token} replaces {seen_tokens[token.slot]}' for token in new_tokens]}")
        for path, content in output_files.items():
            (job.workspace / path).write_text(content)
        self.checker.record_files(output_files)
        self.checker.record_worker_output(new_tokens, history.find_tokens(*output_files.values()))
