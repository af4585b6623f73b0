"""The modes of a GitHub Actions job: start a run from a form or a trigger, sync a run, execute a shard, or sweep."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from gitflow_zoo.api import Zoo
from gitflow_zoo.core.actions_names import ENGINE_WORKFLOW_FILE, SWEEP_WORKFLOW_FILE
from gitflow_zoo.core.branch_names import get_run_branch_glob, validate_run_id
from gitflow_zoo.core.rules.shard_assignment import is_sharded, iter_ready_sharded_stages
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.engine.operations.dispatch_inputs import RUN_ID_INPUT, decode_dispatch_inputs, decode_subject_number
from gitflow_zoo.engine.stops.scopes import report_stops
from gitflow_zoo.engine.sweep_schedule import enable_sweep
from gitflow_zoo.errors import Refused
from gitflow_zoo.log import DebugLogger
from gitflow_zoo.spec.model import Stage
lazy from gitflow_zoo.automation import triggers
lazy from gitflow_zoo.automation.matrix_output import format_matrix_outputs
lazy from gitflow_zoo.automation.sweep import Sweep
lazy from gitflow_zoo.engine.sharding.coordinator import dispatch_shards
lazy from gitflow_zoo.engine.sharding.worker import run_shard
lazy from gitflow_zoo.spec.loader import find_spec_files

_logger = DebugLogger(__name__)


JOB_TIME_LIMIT_SECONDS = 6 * 3600
JOB_OVERHEAD_SECONDS = 15 * 60
"""Time reserved for the checkout, the installation and saving the last results."""


class ActionsJob:
    """Handles the event that started the current GitHub Actions job.

    `has_matrix` is true if the workflow has a matrix job to execute the shards that this job dispatches.
    """

    def __init__(self, zoo: Zoo, environ: Mapping[str, str], has_matrix: bool = False) -> None:
        self.zoo, self.environ, self.has_matrix = zoo, environ, has_matrix
        try:
            self.event_name = environ["GITHUB_EVENT_NAME"]
            self.event_payload = msgspec.json.decode(
                Path(environ["GITHUB_EVENT_PATH"]).read_bytes(), type=dict[str, Any]
            )
        except KeyError, msgspec.DecodeError:
            raise Refused("`zoo action` needs the event of a job in Actions. Here, use `zoo run`.") from None
        _logger.debug("The job's event is %s", self.event_name)

    @property
    def is_trigger_event(self) -> bool:
        return self.event_name in ("schedule", "issues", "issue_comment", "push", "pull_request", "workflow_run")

    def start_or_resume_run(self, spec: str, run_id: str) -> State:
        """Start `run_id` with the form's inputs, or resume it if this job is being re-run."""
        inputs = self.event_payload.get("inputs") or {}
        if not self.zoo.exists(run_id):
            params = decode_dispatch_inputs(inputs)
            sender = self.event_payload.get("sender", {}).get("login")
            issue, pull = (decode_subject_number(inputs, subject) for subject in ("issue", "pull"))
            spec_path = str(self._resolve_spec_path(spec))
            state = self.zoo.start(spec_path, params, run=run_id, github=True, by=sender, issue=issue, pull=pull)
            enable_sweep(self.zoo.run_repository, state)
            with report_stops(self.zoo.run_repository, run_id):
                return self._sync_within_time_limit(state, is_spec_workflow=True)
        if inputs.get(RUN_ID_INPUT) and self.environ.get("GITHUB_RUN_ATTEMPT", "1") == "1":
            raise Refused(f"There is a run {run_id} already. Choose another id, or leave {RUN_ID_INPUT} empty.")
        return self.sync_run(run_id, is_spec_workflow=True)

    def fire_trigger(self, spec: str) -> str:
        """Handle the job's event for `spec`, and return a log message.

        The sync is dispatched to the engine workflow, because only that is in the run's concurrency group.
        """
        zoo = self.zoo
        if self.event_name in ("push", "pull_request"):
            # These events run the pushed version of the workflow file, which may be for a spec that is not merged yet.
            self._require_default_branch()
            if all(path.stem != spec for path in find_spec_files(zoo.root)):
                return f"The default branch has no spec {spec}."
        spec_path = self._resolve_spec_path(spec)
        workflow = zoo.load(str(spec_path))
        if self.event_name == "schedule":
            events = [triggers.build_schedule_event(zoo.clock.now())]
        else:
            events = zoo.forge_provider.list_repository_events(self.event_payload)
        event = next((event for event in events if triggers.matches_trigger(workflow, event)), None)
        if event is None:
            return f"The event matches no trigger of {workflow.id}."
        result = triggers.TriggerHandler(zoo, spec_path, workflow, event).handle_event()
        if result.run_id:
            enable_sweep(zoo.run_repository, zoo.read(result.run_id, fetch=False))
            self._dispatch_engine_workflow(result.run_id)
        return result.message

    def _require_default_branch(self) -> None:
        branch = self.event_payload.get("repository", {}).get("default_branch")
        if self.zoo.store.repo.current_branch != branch:
            raise Refused(
                f"A trigger reads its spec from {branch}, but the job has checked out another ref. "
                "Run `zoo init` to refresh this workflow."
            )

    def sync_run(self, run_id: str, is_spec_workflow: bool = False) -> State:
        """Fetch and sync `run_id`. `is_spec_workflow` is true in a spec's workflow and false in the engine's."""
        with report_stops(self.zoo.run_repository, validate_run_id(run_id)):
            self.zoo.fetch_branches(get_run_branch_glob(run_id), required=True)
            state = self.zoo.read(run_id, fetch=False)
            # A user may have pushed the branches of a local run. Results for it would be lost with this runner.
            return self._sync_within_time_limit(state, is_spec_workflow) if state.has_hosted_forge else state

    def execute_shard(self, run_id: str, shard_id: str) -> str:
        """Execute the tasks that are assigned to `shard_id`, and return a log message."""
        context = self.zoo.run_repository.find_run(run_id, for_write=True)
        if context and self.environ.get("GITHUB_RUN_ATTEMPT", "1") != "1":
            # Re-running a job displaces the engine workflow that was queued in the concurrency group.
            self._dispatch_engine_workflow(run_id)
        if context and run_shard(context, shard_id, self.environ, _compute_start_window_seconds(context.state)):
            return f"Shard {shard_id} has reported. The engine's next job collects its work."
        return f"Shard {shard_id} has been run already. The engine reassigns any remaining tasks."

    def sweep_runs(self) -> Iterator[str]:
        """Dispatch the engine workflow for each run with pending work, and yield the run's id."""
        # The engine workflow can sweep too. Its repository's zoo-sweep.yml may be the form of a spec named `sweep`.
        is_sweep_workflow = f"/{SWEEP_WORKFLOW_FILE}@" in self.environ.get("GITHUB_WORKFLOW_REF", "")
        return Sweep(self.zoo, self._dispatch_engine_workflow).dispatch_pending_runs(is_sweep_workflow)

    def _sync_within_time_limit(self, state: State, is_spec_workflow: bool) -> State:
        """Sync the run, and dispatch the engine workflow for work that needs more time or another runner.

        The dispatched workflow is queued until this one has ended.
        """
        # Without a matrix job, sharded stages can run on this runner, unless they require another with `runs_on`.
        should_delegate = is_sharded if is_spec_workflow or self.has_matrix else _has_runner_labels
        self.zoo.run_repository.should_delegate_stage = should_delegate
        window_seconds, start_time = _compute_start_window_seconds(state), self.zoo.clock.monotonic()
        state = self.zoo.sync(state.run, for_seconds=window_seconds, fetch=False)
        delegated_stages = [
            stage_id
            for stage_id in iter_ready_sharded_stages(state)
            if should_delegate(state.workflow.stages[stage_id])
        ]
        if delegated_stages and self.has_matrix:
            state = self._write_shard_matrix(state.run)
        elif delegated_stages and not is_spec_workflow:
            raise Refused(
                f"{delegated_stages[0]} has `runs_on`, but {ENGINE_WORKFLOW_FILE} has no job for that. "
                f"Put the spec in specs/, run `zoo init`, push to the default branch, and comment `/zoo sync`."
            )
        if delegated_stages or (
            state.status == "running" and self.zoo.clock.monotonic() - start_time >= window_seconds
        ):
            self._dispatch_engine_workflow(state.run)
        return state

    def _write_shard_matrix(self, run_id: str) -> State:
        """Assign the ready tasks to shards, and write the matrix to the step's outputs."""
        context = self.zoo.run_repository.find_run(run_id, fetch=False)
        assert context
        if not context.find_foreign_lease() and (matrix := dispatch_shards(context)):
            with open(self.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as output_file:
                output_file.write(format_matrix_outputs(matrix))
        return context.state

    def _dispatch_engine_workflow(self, run_id: str) -> None:
        default_branch = self.event_payload.get("repository", {}).get("default_branch")
        self.zoo.forge_provider.dispatch_workflow(ENGINE_WORKFLOW_FILE, {"run": run_id}, default_branch)

    def _resolve_spec_path(self, spec: str) -> Path:
        """Return the file for `spec`. Unlike in `Zoo.resolve_spec_path`, a spec id takes precedence over a path."""
        spec_path = next((path for path in find_spec_files(self.zoo.root) if path.stem == spec), None)
        return spec_path or self.zoo.resolve_spec_path(spec)


def _has_runner_labels(stage: Stage) -> bool:
    return bool(stage.runs_on)


def _compute_start_window_seconds(state: State) -> float:
    """Return for how many seconds a job may start tasks, so that none exceeds the job's time limit."""
    # An agent review has the default timeout of an agent stage.
    stages = (Stage(kind="agent"), *state.workflow.stages.values())
    max_timeout = max(stage.timeout or 0 for stage in stages if stage.kind != "human")
    return max(JOB_TIME_LIMIT_SECONDS - JOB_OVERHEAD_SECONDS - max_timeout, JOB_OVERHEAD_SECONDS)
