"""A schedule of several runs of one cached spec, between which the spec, the rules and the base may change."""

import json

from tests.simulation.environment import SimulationEnvironment
from tests.simulation.invariants import check_invariant
from tests.simulation.schedule import RandomSchedule
from tests.simulation.spec_generator import generate_gate_rules, get_stage_for_path

RUN_COUNT = 3


class ReuseEnvironment(SimulationEnvironment):
    def __init__(self, *args, **options):
        self.accepted_work = set()
        """The task ids and inputs of the previous run's results, for as long as no user has objected to one."""
        super().__init__(*args, **options)

    def create_checker(self):
        checker = super().create_checker()
        checker.spec["defaults"] = checker.spec["defaults"] | {"cache": True}
        return checker

    def execute_job(self, job):
        if job.round == 1 and len(job.notes) == job.answered_note_count:
            inputs = {path: (job.workspace / path).read_text() for item in job.inputs.values() for path in item.paths}
            is_repeated = (job.task, tuple(sorted(inputs.items()))) in self.accepted_work
            check_invariant(not is_repeated, 9, f"{job.task} repeats the work of the previous run")
        return super().execute_job(job)


class ReuseSchedule(RandomSchedule):
    def __init__(self, environment):
        super().__init__(environment)
        self._voters_by_rules = {}

    def run_steps(self):
        environment = self.environment
        for run_number in range(1, RUN_COUNT + 1):
            environment.run_id = f"r{run_number}"
            environment.are_workers_reliable = False
            super().run_steps()
            state = environment.get_zoo("user_cli").read(environment.run_id)
            environment.counters["reused tasks"] += sum(bool(task.reused_from) for task in state.tasks)
            environment.counters["reused approvals"] += sum(
                bool(task.imported and task.imported.approval) for task in state.tasks
            )
            self._record_accepted_work(state)
            self._prepare_next_run(state)

    def _record_accepted_work(self, state):
        environment = self.environment
        environment.accepted_work = set()
        if state.terminal_status != "completed" or any(
            task.status != "done" or task.is_outdated for task in state.tasks
        ):
            return
        files = environment.origin.read_files(environment.origin.read_branch_heads()[environment.main_branch])
        for task in state.tasks:
            stage = state.get_stage(task)
            if stage.cache and task.outputs:
                inputs = [(path, text) for path, text in files.items() if get_stage_for_path(path) in stage.inputs]
                environment.accepted_work.add((task.id, tuple(sorted(inputs))))

    def _prepare_next_run(self, state):
        environment, rng, spec = self.environment, self.rng, self.environment.spec
        environment.checker.start_next_run()
        if state.terminal_status == "completed" and state.delivery.state == "open" and rng.random() < 0.4:
            self._merge_delivery(state.delivery.branch)
        if rng.random() < 0.4:
            self._change_rules()
        if rng.random() < 0.4:
            name = rng.choice(["plan", "write" if "write" in spec["stages"] else "draft"])
            environment.append_trace(f"change the stage {name}")
            spec["stages"][name]["env"] = {"VERSION": environment.run_id}
            environment.accepted_work = {work for work in environment.accepted_work if not work[0].startswith(name)}
        (environment.root_directory / "laptop/specs/flow.yml").write_text(json.dumps(spec))

    def _change_rules(self):
        """Give the gate `draft` new rules. The checker counts a vote only under the rules that it was cast under."""
        environment, voters_by_file = self.environment, self.environment.checker.voters_by_file
        environment.append_trace("change the rules")
        old_rules = environment.spec["gates"]["draft"]
        kept_rules = {
            key: old_rules[key] for key in ("per_item", "group_by", "on_reject", "on_deny") if key in old_rules
        }
        rules = environment.spec["gates"]["draft"] = generate_gate_rules(self.rng) | kept_rules
        self._voters_by_rules[json.dumps(old_rules, sort_keys=True)] = {
            version: voters_by_file.pop(version) for version in list(voters_by_file) if version[0].startswith("draft")
        }
        voters_by_file |= self._voters_by_rules.get(json.dumps(rules, sort_keys=True), {})

    def _merge_delivery(self, branch):
        environment, method = self.environment, self.rng.choice(["merge", "squash"])
        environment.append_trace(f"merge {branch} by {method}")
        heads = environment.origin.read_branch_heads()
        if environment.github:
            base = environment.github.alice.merge(environment.github.get_pull(branch), method)
        else:
            base = environment.origin.merge_commits(heads["main"], heads[branch], method, "Merge", "alice")
        for repository in (environment.origin, *environment.clones.values()):
            repository.set_branch("main", base)
        environment.checker.base_files = environment.origin.read_files(base)
