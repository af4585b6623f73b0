"""Fuzzes the engine with random graphs, failures and decisions. ZOO_TEST_GRAPHS sets the number of seeds."""

import json
import os
import random

import pytest

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.reducers.run_events import apply_event
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.values import flatten_artifacts

# A task's output depends only on its stage definition and inputs. The task fails while $HOME/fail-STAGE exists.
STAGE_SCRIPT = """
test ! -e "$HOME/fail-${ZOO_TASK%%/*}"
for name in ${!ZOO_INPUT_*}; do [ "$name" = ZOO_INPUT_PLAN ] || for path in ${!name}; do
  while read -r line; do sum="$sum$line"; done < "$path"; done; done
name=$(echo ${!ZOO_OUTPUT_*})
echo "$ZOO_TASK/$SALT($sum)" | cksum > "${!name}"
"""


def generate_spec(rng):
    artifacts = {"plan": "plan.json"}
    stages = {"plan": {"run": 'echo "$PLAN" > plan.json', "outputs": "plan", "env": {"PLAN": generate_plan(rng)}}}
    gates, artifact_by_stage = {}, {}
    for index in range(rng.randint(3, 7)):
        name, earlier_stages = f"s{index}", list(artifact_by_stage)
        dependencies = rng.sample(earlier_stages, rng.randint(0, min(2, len(earlier_stages))))
        stage = stages[name] = {"run": STAGE_SCRIPT, "depends_on": dependencies, "env": {"SALT": "0"}}
        stage["inputs"] = sorted({artifact_by_stage[dependency] for dependency in dependencies})
        stage_kind = rng.choice(["plain", "plain", "foreach", "gate" if len(dependencies) == 1 else "plain"])
        if stage_kind == "gate":
            stages[name] = stage = {"depends_on": dependencies, "inputs": stage["inputs"], "gate": name}
            artifact_by_stage[name] = artifact_by_stage.pop(dependencies[0])
        else:
            stage["outputs"] = artifact_by_stage[name] = name
            artifacts[name] = f"{name}/{{{{ key }}}}.txt" if stage_kind == "foreach" else f"{name}.txt"
            stage |= {"foreach": "artifacts.plan.items"} if stage_kind == "foreach" else {}
            stage |= {"gate": name} if rng.random() < 0.4 else {}
        if rng.random() < 0.25:
            stage["when"] = f"'{rng.choice('abc')}' in artifacts.plan.items"
            if stage_kind == "gate":
                del stage["when"]
        if "gate" in stage:
            gates[name] = {"per_item": True} if stage_kind == "foreach" and rng.random() < 0.5 else {}
            gates[name] |= {"on_reject": rng.choice(dependencies)} if dependencies and rng.random() < 0.4 else {}
    return {
        "defaults": {"checkout": False, "idempotent": True},
        "artifacts": artifacts,
        "gates": gates,
        "stages": stages,
    }


def generate_plan(rng):
    return json.dumps({"items": rng.sample("abc", rng.randint(0, 3))})


def apply_random_action(rng, project, spec, state):
    """Approve, reject or deny a random gate, or change a random stage and rerun it. Return the new state."""
    waiting_gates = [gate for gate, review in state.gates.items() if state.is_ready_for_decision(review)]
    command_stages = [name for name, stage in spec["stages"].items() if "run" in stage]
    candidate_actions = ["approve"] * 3 + ["reject", "deny"] if waiting_gates else ["edit_spec"]
    action = rng.choice(candidate_actions) if rng.random() < 0.7 else "edit_spec"
    if action != "edit_spec":
        gate = rng.choice(waiting_gates)
        submissions = state.gates[gate].submissions.values()
        has_files = any(flatten_artifacts(submission.outputs) for submission in submissions)
        return project.send_command(action if has_files else "approve", gate, "A note.")
    name = rng.choice(command_stages)
    spec["stages"][name]["env"] = {"PLAN": generate_plan(rng)} if name == "plan" else {"SALT": str(rng.randint(0, 1))}
    project.write_spec(spec)
    return project.send_command("rerun", name, spec="flow")


def complete_run(project, state, run="r1"):
    for _ in range(100):
        if state.status == "completed":
            return state
        assert state.status in ("waiting_gate", "failed"), f"run {run} has unexpected status {state.status}"
        if failed_task_ids := [task.id for task in state.tasks if task.status == "failed"]:
            state = project.send_command("rerun", failed_task_ids[0], run=run)
        else:
            ready_gate = next(gate for gate, review in state.gates.items() if state.is_ready_for_decision(review))
            state = project.send_command("approve", ready_gate, run=run)
    raise AssertionError(f"run {run} did not complete within 100 commands")


def assert_tasks_started_after_dependencies(events):
    state = State(events[0])
    for event in events:
        if isinstance(event, ev.TaskStarted):
            task = state.tasks[event.task]
            stage = state.get_stage(task)
            for name in stage.dependencies:
                is_pipelined = name in stage.pipelined_dependencies
                dependency_tasks = (
                    [state.tasks.items_by_stage[name].get(task.item.name)]
                    if is_pipelined
                    else state.tasks.get_leaf_tasks(state.tasks[name])
                )
                for dependency in filter(None, dependency_tasks):
                    context = event, dependency.id
                    assert dependency.status in ("done", "skipped") and not dependency.is_blocked, context
                    has_gate = state.get_stage(dependency).gate
                    assert dependency.status == "skipped" or dependency.is_approved or not has_gate, context
        apply_event(state, event)


@pytest.mark.parametrize("seed", range(int(os.environ.get("ZOO_TEST_GRAPHS", "15"))))
def test_run_after_random_actions_matches_fresh_run(project, seed):
    rng = random.Random(seed)
    spec = generate_spec(rng)
    failure_markers = [project.home / f"fail-{name}" for name in spec["stages"] if rng.random() < 0.15]
    for marker in failure_markers:
        marker.touch()
    state = project.run_spec(spec)
    for _ in range(6):
        assert state.status in ("waiting_gate", "completed", "failed")
        state = apply_random_action(rng, project, spec, state)
    for marker in failure_markers:
        marker.unlink()

    state = complete_run(project, state)
    complete_run(project, project.run_spec(run="fresh"), run="fresh")
    assert_tasks_started_after_dependencies(state.events)
    assert project.run_git("diff", "--stat", "zoo/r1/main", "zoo/fresh/main") == ""
    assert project.verify_run() == []


@pytest.mark.parametrize("seed", range(int(os.environ.get("ZOO_TEST_GRAPHS", "3"))))
def test_fork_at_random_task_keeps_other_results_and_matches_completed_source(project, seed):
    rng = random.Random(seed)
    spec = generate_spec(rng)
    source = project.run_spec(spec)
    for _ in range(rng.randint(0, 5)):
        source = apply_random_action(rng, project, spec, source)
    first_task = rng.choice(list(source.tasks))
    with project.open_zoo() as zoo:
        state = complete_run(project, zoo.sync(zoo.fork("r1", first_task.id, fork_id="fork").run), run="fork")

    for task in source.tasks:
        is_unaffected = first_task.stage not in source.tasks.get_ancestor_stages(task.stage)
        if is_unaffected and task.status == "done" and not source.tasks.is_foreach_parent(task):
            assert state.tasks[task.id].reused_from == "r1", task.id
    assert not any(task.reused_from for task in state.tasks.get_leaf_tasks(state.tasks[first_task.id]))
    assert project.verify_run("fork") == []
    complete_run(project, source)
    assert project.run_git("diff", "--stat", "zoo/r1/main", "zoo/fork/main") == ""
