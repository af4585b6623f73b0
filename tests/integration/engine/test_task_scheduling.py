"""Tests scheduling of parallel branches, conditional branches, joins, retries and failures."""

from itertools import pairwise

from gitflow_zoo.core import events as ev
from tests.support.processes import UNIQUE_SLEEP_SECONDS, find_sleep_processes
from tests.support.project import get_task_statuses

TRACE_COMMAND = 'echo "$ZOO_TASK" >> "$HOME/trace"'


def build_traced_stage(**overrides):
    return {"run": TRACE_COMMAND, "checkout": False, **overrides}


def test_tasks_run_in_parallel_up_to_concurrency_limit(forge_project):
    barrier_script = 'touch "$HOME/at-$ZOO_TASK"; until [ "$(ls "$HOME"/at-* | wc -l)" -ge 3 ]; do sleep 0.01; done'
    stages = {f"s{index}": {"run": barrier_script, "timeout": "30s", "checkout": False} for index in range(6)}
    state = forge_project.run_spec({"concurrency": 3, "stages": stages})
    running_count, max_running_count = 0, 0
    for event in state.events:
        running_count += isinstance(event, ev.TaskStarted) - isinstance(event, ev.TaskFinished)
        max_running_count = max(max_running_count, running_count)
    assert (state.status, max_running_count) == ("completed", 3)


def test_independent_branches_proceed_while_gate_waits(forge_project):
    stages = {
        "a": {"run": "touch a", "outputs": "a", "gate": "g"},
        "b": build_traced_stage(),
        "c": build_traced_stage(depends_on="b"),
    }
    state = forge_project.run_spec({"artifacts": {"a": "a"}, "gates": {"g": {}}, "stages": stages})
    assert get_task_statuses(state) == {"a": "waiting", "b": "done", "c": "done"}


def test_failure_skips_join_despite_successful_branch(forge_project):
    stages = {"a": {"run": "echo oops; exit 3"}, "b": build_traced_stage(depends_on="a"), "c": build_traced_stage()}
    state = forge_project.run_spec({"stages": stages | {"join": build_traced_stage(depends_on=["b", "c"])}})
    assert state.status == "failed"
    assert get_task_statuses(state) == {"a": "failed", "b": "skipped", "c": "done", "join": "skipped"}
    assert (state.tasks["join"].reason, state.tasks["a"].captured_output) == ("a failed", "oops\n")


def test_join_runs_once_after_uneven_and_skipped_branches(forge_project):
    stages = {
        "short": build_traced_stage(),
        "long1": build_traced_stage(),
        "long2": build_traced_stage(depends_on="long1"),
        "untaken": build_traced_stage(when="1 > 2"),
        "after_untaken": build_traced_stage(depends_on="untaken"),
        "join": build_traced_stage(depends_on=["short", "long2", "after_untaken"]),
    }
    state = forge_project.run_spec({"stages": stages})
    assert (state.status, sorted(forge_project.trace)) == ("completed", ["join", "long1", "long2", "short"])
    assert forge_project.trace[-1] == "join"
    assert "1 > 2" in state.tasks["untaken"].reason and "skipped" in state.tasks["after_untaken"].reason


def test_string_condition_value_fails_task(project):
    spec = {"params": {"go": {"default": "false"}}, "stages": {"a": build_traced_stage(when="params.go")}}
    state = project.run_spec(spec)
    assert (get_task_statuses(state), project.trace) == ({"a": "failed"}, [])


def build_branching_spec(left_condition, right_condition):
    return {
        "artifacts": {"text": "text.txt", "seen": "seen.txt"},
        "stages": {
            "first": {"run": "echo first > text.txt", "outputs": "text"},
            "left": {"run": "echo left > text.txt", "outputs": "text", "when": left_condition, "depends_on": "first"},
            "right": {
                "run": "echo right > text.txt",
                "outputs": "text",
                "when": right_condition,
                "depends_on": "first",
            },
            "other": {"run": "true"},
            "read": {"run": "cp text.txt seen.txt", "inputs": "text", "outputs": "seen", "depends_on": "other"},
        },
    }


def test_consumer_reads_output_of_executed_branch(forge_project):
    forge_project.run_spec(build_branching_spec("1 < 2", "1 > 2"))
    assert (forge_project.read_file("seen.txt"), forge_project.read_file("text.txt")) == ("left\n", "left\n")


def test_skipped_producers_leave_previous_artifact_version(project):
    project.run_spec(build_branching_spec("1 > 2", "1 > 2"))
    assert project.read_file("seen.txt") == "first\n"


def test_two_conditional_branches_writing_same_artifact_fail(project):
    state = project.run_spec(build_branching_spec("1 < 2", "1 < 2"))
    assert "left also writes text" in state.tasks["right"].reason
    assert get_task_statuses(state)["read"] == "skipped"


def test_skipped_input_is_absent_even_if_base_has_its_path(project):
    stages = {
        "write": {"run": "touch README.md", "outputs": "text", "when": "1 > 2"},
        "other": build_traced_stage(),
        "read": {"run": "test ! -e README.md", "depends_on": ["write", "other"], "when": "artifacts.text is none"},
    }
    assert get_task_statuses(project.run_spec({"artifacts": {"text": "README.md"}, "stages": stages}))["read"] == "done"


def test_retries_double_backoff_and_keep_idempotency_key(forge_project):
    command = 'echo "$ZOO_IDEMPOTENCY_KEY" >> "$HOME/trace"; [ "$(wc -l < "$HOME/trace")" -ge 4 ]'
    stage = {"run": command, "retries": 3, "backoff": "20ms", "checkout": False}
    state = forge_project.run_spec({"stages": {"a": stage}})
    assert (state.status, state.tasks["a"].round, len(set(forge_project.trace))) == ("completed", 1, 1)
    attempt_events = [event for event in state.events if isinstance(event, ev.TaskFailed | ev.TaskStarted)]
    retries = [
        (event, next_event) for event, next_event in pairwise(attempt_events) if isinstance(event, ev.TaskFailed)
    ]
    assert all(restart.time >= failure.retry_at for failure, restart in retries)
    start_times = [event.time for event in attempt_events[::2]]
    delays = [failure.retry_at - start_time for (failure, _), start_time in zip(retries, start_times, strict=False)]
    assert all(delay.total_seconds() >= 0.02 * 2**index for index, delay in enumerate(delays))


def test_timeout_terminates_background_child_process(project):
    command = f'sleep {UNIQUE_SLEEP_SECONDS} & echo started > "$HOME/trace"; wait'
    state = project.run_spec({"stages": {"a": {"run": command, "timeout": "300ms", "checkout": False}}})
    assert "timed out" in state.tasks["a"].reason
    assert (project.trace, find_sleep_processes()) == (["started"], [])


def test_on_failure_stage_runs_only_after_failure_and_run_still_fails(forge_project):
    def build_spec(command):
        return {
            "stages": {
                "a": {"run": command, "on_failure": "undo"},
                "undo": build_traced_stage(),
                "b": build_traced_stage(depends_on="a"),
            }
        }

    state = forge_project.run_spec(build_spec("false"))
    assert (state.status, get_task_statuses(state)) == ("failed", {"a": "failed", "undo": "done", "b": "skipped"})
    state = forge_project.run_spec(build_spec("true"), run="r2")
    assert (state.status, get_task_statuses(state)) == ("completed", {"a": "done", "undo": "skipped", "b": "done"})


def test_prespawned_shell_receives_only_its_own_task_variables(project):
    project.environ["TOKEN"] = "a-long-secret"
    command = 'echo "$ZOO_TASK:${TOKEN+token}:${MINE-}" >> "$HOME/trace"'
    stages = {f"s{index}": {"run": command} for index in range(10)}
    stages["s2"] |= {"secrets": ["TOKEN"], "env": {"MINE": "mine"}}
    project.run_spec({"concurrency": 1, "defaults": {"checkout": False}, "stages": stages})
    assert project.trace == [f"s{index}:token:mine" if index == 2 else f"s{index}::" for index in range(10)]
