"""A schedule in which the base branch moves, and which ends with the merge of the run's last delivery."""

from tests.simulation.delivery.environment import BASE_BRANCH, RESULT_BRANCH
from tests.simulation.delivery.users import DeliveryUsers, GitHubDeliveryUsers
from tests.simulation.invariants import InvariantViolation, check_invariant
from tests.simulation.schedule import RandomSchedule

MAX_DELIVERY_STEP_COUNT = 8


class DeliverySchedule(RandomSchedule):
    def create_users(self):
        return (GitHubDeliveryUsers if self.environment.github else DeliveryUsers)(self.environment)

    def run_steps(self):
        """Alternate between random steps and completing the run, so that most schedules act on a delivery."""
        fault_probability = self.start_run()
        for phase_index in range(self.rng.choice([2, 2, 3])):
            if phase_index:
                self.complete_run()
                self.environment.are_workers_reliable = False
            for _ in range(self.rng.randrange(3, 9)):
                self.perform_random_step(fault_probability)
                if not self.users.has_run():
                    return
        self._finish_delivery()
        self.check_audit_trail(self.environment.check_idle_sync(self.rng.choice(self.machines)))

    def check_after_step(self):
        # `gc` deletes the users' commits together with an expired run.
        if self.users.has_run():
            super().check_after_step()

    def _finish_delivery(self):
        """Complete the run and get its delivery merged. This must work from any state."""
        environment, users, action = self.environment, self.users, None
        for _ in range(MAX_DELIVERY_STEP_COUNT):
            if self.complete_run().terminal_status != "completed":
                return
            delivery = environment.get_zoo("user_cli").read("r1").delivery
            check_invariant(delivery, 7, "a completed run has no delivery")
            environment.append_trace(f"the delivery is {delivery.state}")
            if delivery.state in ("merged", "empty"):
                environment.counters[f"final delivery {delivery.state}"] += 1
                environment.checker.check_everything_delivered(environment.read_branch_files(BASE_BRANCH))
                return
            action = self._select_delivery_action(delivery, action)
            users.perform_action(*action)
        raise InvariantViolation(f"invariant 7: the delivery is {delivery.state} after {MAX_DELIVERY_STEP_COUNT} steps")

    def _select_delivery_action(self, delivery, previous_action):
        """Return the arguments of `perform_action`. If `previous_action` was not enough, select its fallback."""
        origin, previous_name = self.environment.origin, previous_action and previous_action[0]
        if self.users.is_delivery_closed():
            return "reopen_delivery", "alice"
        heads = origin.read_branch_heads()
        check_invariant(RESULT_BRANCH in heads, 7, f"the delivery is {delivery.state}, but has no branch")
        if delivery.state == "conflicted" or origin.has_conflicts(heads[BASE_BRANCH], heads[RESULT_BRANCH]):
            return "resolve_result_conflicts" if previous_name == "request_update" else "request_update", "alice"
        is_mergeable = not self.environment.github or self.users.has_unmerged_delivery()
        check_invariant(is_mergeable, 7, f"the delivery is {delivery.state}, but has no open pull request")
        return (
            ("merge_delivery", "alice", "merge") if previous_name == "merge_delivery" else ("merge_delivery", "alice")
        )
