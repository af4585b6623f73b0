"""A schedule: random user actions, syncs and faults, then cooperative users until the run ends."""

from tests.simulation.environment import format_input_digest_line
from tests.simulation.invariants import InvariantViolation, check_invariant
from tests.simulation.spec_generator import APPROVER_LOGINS, GATE_TIMEOUT_SECONDS, get_stage_for_path
from tests.simulation.users import SimulatedGitHubUsers, SimulatedUsers


class RandomSchedule:
    def __init__(self, environment):
        self.environment, self.rng = environment, environment.rng
        self.users = self.create_users()
        self.machines = ["actions", "actions", "laptop"] if environment.github else ["laptop"]
        environment.interleave_action = self._interleave_action

    def create_users(self):
        return (SimulatedGitHubUsers if self.environment.github else SimulatedUsers)(self.environment)

    def run_steps(self):
        fault_probability = self.start_run()
        for _ in range(self.rng.randrange(6, 22)):
            self.perform_random_step(fault_probability)
        state = self.complete_run(should_check_idle_sync=True)
        self.check_audit_trail(state)
        if state.terminal_status == "completed":
            self._check_outputs_are_current(state)

    def start_run(self):
        """Start the run and sync it once, and return the schedule's fault probability."""
        environment = self.environment
        zoo = environment.get_zoo("user_cli")
        zoo.start("flow", run=environment.run_id, github=bool(environment.github), by=environment.get_identity("alice"))
        fault_probability = self.rng.choice([0, 0.03, 0.1, 0.2])
        environment.run_sync(self.rng.choice(self.machines), fault_probability)
        return fault_probability

    def perform_random_step(self, fault_probability):
        environment, rng = self.environment, self.rng
        random_value = rng.random()
        if random_value < 0.55:
            self.users.perform_random_action()
        elif random_value < 0.85:
            environment.run_sync(rng.choice(self.machines), fault_probability)
        elif random_value < 0.94:
            environment.check_idle_sync(rng.choice(self.machines))
        else:
            environment.append_trace("advance clock")
            environment.clock.sleep(rng.choice([GATE_TIMEOUT_SECONDS / 3, GATE_TIMEOUT_SECONDS + 1]))
        self.check_after_step()

    def check_after_step(self):
        self.environment.checker.check_after_step(self.environment.origin, self.environment.github)

    def _interleave_action(self):
        idle_machines = {*self.machines} - {engine.machine for engine in self.environment.engines}
        if idle_machines and self.rng.random() < 0.5:
            self.environment.run_sync(idle_machines.pop())
        else:
            self.users.perform_random_action()

    def complete_run(self, should_check_idle_sync=False):
        """Perform the actions that the run waits for, and return its final state. This must work from any state."""
        environment, users, machine = self.environment, self.users, self.rng.choice(self.machines)
        environment.are_workers_reliable = True
        for _ in range(12):
            _, state = environment.run_sync(machine)
            self.check_after_step()
            if state.latest_lease_expiry:
                environment.clock.sleep(3600)
                continue
            if state.terminal_status:
                return environment.check_idle_sync(machine) if should_check_idle_sync else state
            for review in state.gates.values():
                if review.validation_errors or review.is_human_submission:
                    versions = [
                        version for submission in review.submissions.values() for version in submission.outputs.values()
                    ]
                    paths = [path for version in versions for path in version]
                    edited_files = dict.fromkeys(paths, f"edited at {environment.clock.elapsed_seconds}\n")
                    users.push_files("alice", review.branch, edited_files)
                for login in APPROVER_LOGINS:
                    users.perform_action("approve_gate", login, review.branch)
            if state.tasks.status_counts["in_doubt"]:
                users.perform_action("resolve_in_doubt_tasks", "alice", "retry")
            if state.tasks.ready_by_stage or state.tasks.paused_tasks:
                users.perform_action("continue_run", "alice")
        raise InvariantViolation("invariant 2: the run does not reach a terminal status")

    def check_audit_trail(self, state):
        environment = self.environment
        environment.counters[state.terminal_status] += 1
        environment.checker.check_final_state(environment.origin, state)
        if state.terminal_status != "cancelled":
            # `verify` correctly reports a review that was dismissed after its vote counted, so ignore those reports.
            pulls = environment.github.pulls if environment.github else ()
            reviews = [review for pull in pulls for review in pull.reviews]
            dismissed_id_suffixes = [f"-{review.id})" for review in reviews if review.state == "DISMISSED"]
            problems = environment.get_zoo("user_cli").verify(environment.run_id)
            unexpected_problems = [
                problem for problem in problems if not any(suffix in problem for suffix in dismissed_id_suffixes)
            ]
            check_invariant(not unexpected_problems, 1, f"verify reports {unexpected_problems}")

    def _check_outputs_are_current(self, state):
        environment = self.environment
        files = environment.origin.read_files(environment.origin.read_branch_heads()[environment.main_branch])
        has_manual_edits = any(event.__struct_config__.tag in ("adopted", "gate_edited") for event in state.events)
        has_manual_edits |= environment.checker.earlier_run_count > 0 and "edited at" in str(environment.trace_lines)
        has_manual_edits |= "polish" in state.tasks.by_id and state.workflow.stages["polish"].kind == "human"
        for task in (task for task in state.tasks if state.get_stage(task).kind in ("command", "agent")):
            # Outputs that a gate denied are not on the main branch.
            for path in (path for version in task.accepted_outputs.values() for path in version if path in files):
                input_names = environment.spec["stages"][task.stage]["inputs"]
                inputs = {name: text for name, text in files.items() if get_stage_for_path(name) in input_names}
                is_up_to_date = files[path].startswith(format_input_digest_line(inputs))
                check_invariant(
                    is_up_to_date or has_manual_edits or task.is_outdated,
                    2,
                    f"{path} was not generated from the final inputs",
                )
