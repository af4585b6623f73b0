"""Construction of attempt requests: the prompt, inputs, outputs and workspace content of a job."""

import contextlib
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import NotRequired, TypedDict, Unpack

from msgspec.structs import replace

from gitflow_zoo.core.rules.gate_lifecycle import format_agent_review_id
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import (
    AnsweredQuestion,
    ArtifactMap,
    ArtifactVersion,
    ForeachItem,
    Note,
    TreeEntry,
    compute_digest,
    find_covering_path,
    flatten_artifacts,
    format_utc_date,
    iter_parent_directories,
)
from gitflow_zoo.engine.catalog_lookup import require_agent_available, resolve_catalog_directory
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.input_resolver import InputResolver, TemplateVariables, get_input_versions
from gitflow_zoo.engine.run_variables import build_run_variables
from gitflow_zoo.engine.tasks.agent_requirements import require_readable_forge
from gitflow_zoo.engine.tasks.attempt import AttemptRequest
from gitflow_zoo.engine.tasks.job_runner import prewarm_worker
from gitflow_zoo.engine.tasks.sandboxing import SandboxResolver
from gitflow_zoo.errors import TaskError
from gitflow_zoo.execution.job import (
    ArtifactBinding,
    CancellationToken,
    Job,
    JobMonitor,
    SourceChanges,
    can_stage_run_programs,
)
from gitflow_zoo.execution.local_launcher import WorkspaceLauncher
from gitflow_zoo.spec.agent_catalog import load_catalog, select_agent_for_role
from gitflow_zoo.spec.agent_config import Agent, AgentCatalog
from gitflow_zoo.spec.model import Artifact, Stage
from gitflow_zoo.spec.sandbox_levels import select_command_servers
from gitflow_zoo.spec.templates.evaluation import render_template
from gitflow_zoo.workspace.base import GitHistoryFiles, Workspace, build_history_files
lazy from gitflow_zoo.engine.artifact_diff import diff_artifact_versions
lazy from gitflow_zoo.engine.experiments.fixture_agent import write_fixture_outputs
lazy from gitflow_zoo.engine.experiments.fixture_selection import FixtureSelector
lazy from gitflow_zoo.engine.reuse.cache_keys import is_event_hidden
lazy from gitflow_zoo.engine.reuse.source_changes import read_source_changes
lazy from gitflow_zoo.engine.tasks.base_commit_reader import BaseCommitReader
lazy from gitflow_zoo.engine.tasks.preparation import PreparationRequest, compute_preparation_key

FIXTURE_AGENT = Agent(name="fixtures")
_VERDICT_PATHS = ("verdict.json", "approver-verdict.json")
"""An approving agent writes the first, unless the work under review has that path."""
VERDICT_ARTIFACT = Artifact(
    paths=("verdict.json",),
    schema={
        "type": "object",
        "properties": {"decision": {"enum": ["approve", "reject", "deny"]}, "notes": {"type": "string"}},
        "required": ["decision"],
    },
)

MIN_DEFERRED_HISTORY_TIMEOUT_SECONDS = 600
_AGENT_REVIEW_PROMPT = """\
You are the approver of the work in {paths}. Judge it; do not change it.
Your verdict's `decision` is `approve` if it may be built on as it is, `reject` if its author should redo it, or \
`deny` if it should be given up. Its `notes` tell the author exactly what to change, or why.
"""


class _JobFields(TypedDict):
    """The fields of `Job` that differ between a task and an agent review."""

    task: str
    round: int
    agent: Agent | None
    prompt: str
    item: ForeachItem | None
    item_files: tuple[str, ...]
    inputs: Mapping[str, ArtifactBinding]
    notes: tuple[Note, ...]
    answered_note_count: int
    is_revision: bool
    is_resumed: bool
    omitted_draft_paths: NotRequired[tuple[str, ...]]
    answered_questions: tuple[AnsweredQuestion, ...]
    previous_summary: NotRequired[str]
    previous_failure: NotRequired[str]
    can_ask_question: NotRequired[bool]
    read_draft_diff: NotRequired[Callable[[], str]]
    read_source_changes: NotRequired[Callable[[], SourceChanges] | None]


class JobBuilder:
    """Build the `AttemptRequest` for a task or an agent review from the run's state."""

    def __init__(self, context: RunContext, input_resolver: InputResolver, environ: Mapping[str, str]) -> None:
        self.context, self.input_resolver, self.environ = context, input_resolver, dict(environ)
        self._sandbox_resolver = SandboxResolver(self.environ)
        self._fixture_selector: FixtureSelector | None = None
        self._cached_history: tuple[bytes | None, str] | None = None
        """The repository's shallow commits, which are the cache key, and its packed tags."""

    @cached_property
    def catalog(self) -> AgentCatalog:
        return load_catalog(resolve_catalog_directory(self.context.store))

    def resolve_agent(self, role: str) -> Agent:
        """Return the agent for `role`. Raise `Refused` if none is available in this environment."""
        if self.context.state.start_event.fixtures:
            return FIXTURE_AGENT
        agent = select_agent_for_role(self.catalog, self.context.state.workflow, role)
        require_agent_available(role, agent, self.environ, is_shared_repository=self.context.store.repo.is_bare)
        return agent

    def build_task_request(self, task: Task, round: int) -> AttemptRequest:
        """Return the request for `round` of `task`. Only an agent starts from its draft."""
        state = self.context.state
        stage = state.get_stage(task)
        agent = self.resolve_agent(stage.role) if stage.role else None
        inputs = self.input_resolver.resolve_inputs(task)
        variables = self.input_resolver.build_variables(task, inputs, round)
        input_versions = get_input_versions(inputs)
        output_paths = self.resolve_output_paths(task, variables)
        absent_names = [name for name in inputs if name not in input_versions]
        absent_paths = self._resolve_absent_input_paths(task, absent_names, variables)
        cleared_paths = [*absent_paths, *(path for paths in output_paths.values() for path in paths)]
        input_entries, item_files = flatten_artifacts(input_versions), self.input_resolver.resolve_item_files(task)
        initial_entries = self._build_initial_entries(cleared_paths, item_files, input_entries)
        drafts = select_drafts(task, input_versions, output_paths) if agent else {}
        partial_entries = select_drafts(task, input_versions, output_paths, is_partial=True) if agent else {}
        imported = task.imported if drafts and round == 1 else None
        artifacts = state.workflow.artifacts
        pull_diff = state.pull.diff if state.pull else None
        describe_lines = partial(self.context.artifact_tree.describe_review_lines, pull_diff=pull_diff)
        outputs = {name: ArtifactBinding(describe_lines(artifacts[name]), output_paths[name]) for name in stage.outputs}
        return self._build_request(
            stage,
            overlay_entries=initial_entries | drafts | partial_entries,
            previous_outputs=flatten_artifacts(task.outputs),
            reference_entries=input_entries,
            outputs=outputs,
            task=task.id,
            round=round,
            agent=agent,
            prompt=render_template(stage.prompt, variables) if stage.prompt else "",
            item=task.item,
            item_files=tuple(path for path in item_files if path not in input_entries),
            inputs={name: ArtifactBinding(artifacts[name], tuple(input_versions.get(name, ()))) for name in inputs},
            notes=tuple(task.notes),
            answered_note_count=task.answered_note_count,
            is_revision=bool(drafts),
            is_resumed=not partial_entries.items() <= (initial_entries | drafts).items(),
            omitted_draft_paths=task.omitted_draft_paths,
            previous_summary=task.summary,
            previous_failure="" if task.result == "denied" else task.failure_reason,
            answered_questions=task.answered_questions,
            can_ask_question=True,
            read_source_changes=partial(read_source_changes, self.context, imported, task.inputs) if imported else None,
            read_draft_diff=partial(self._diff_draft, self.context.base_tree, input_entries, drafts | partial_entries),
        )

    def list_afresh_outputs(self, task: Task) -> list[str]:
        """Return the names of the outputs that an attempt at `task` writes without starting from the last draft."""
        stage = self.context.state.get_stage(task)
        if stage.kind == "agent" and not self.context.state.start_event.fixtures:
            has_same_inputs = task.draft_fingerprint == task.fingerprint
            return [name for name in stage.outputs if name in task.inputs and not has_same_inputs]
        return [] if stage.kind == "human" else list(stage.outputs)

    def build_agent_review_request(self, gate: str, tasks: list[Task], instructions: str = "") -> AttemptRequest:
        """Return the request in which the approver of `gate` reads the inputs and outputs of `tasks` and decides.

        `instructions` replace the default criteria for the decision.
        """
        state, first_task = self.context.state, tasks[0]
        stage, approver = state.get_stage(first_task), state.get_gate_rules(first_task.stage).approver
        assert approver
        versions: ArtifactMap = {}
        for task in tasks:
            task_versions = get_input_versions(self.input_resolver.resolve_inputs(task)) | task.outputs
            for name, version in task_versions.items():
                versions.setdefault(name, {}).update(version)
        prompt = instructions or _AGENT_REVIEW_PROMPT.format(paths=", ".join(f"`{name}`" for name in stage.outputs))
        if stage.prompt:
            inputs = self.input_resolver.resolve_inputs(first_task)
            variables = self.input_resolver.build_variables(first_task, inputs, first_task.round)
            author_prompt = render_template(stage.prompt, variables)
            prompt += f"\nIts author was asked{'' if len(tasks) == 1 else ', for the first item'}:\n\n{author_prompt}"
        capabilities = tuple(dict.fromkeys((*state.workflow.roles[approver].capabilities, "file_write")))
        review_stage = Stage(kind="agent", role=approver, requires=capabilities, outputs=("verdict",))
        review_stage = replace(
            review_stage, checkout=stage.checkout, history=stage.history, param_scopes=stage.param_scopes
        )
        verdict_path = _VERDICT_PATHS[_VERDICT_PATHS[0] in flatten_artifacts(versions)]
        artifacts, entries = state.workflow.artifacts, flatten_artifacts(versions)
        # A task can be at its gate after a base update has deleted its file.
        item_files: ArtifactVersion = {}
        for task in tasks:
            with contextlib.suppress(TaskError):
                item_files |= self.input_resolver.resolve_item_files(task)
        return self._build_request(
            review_stage,
            overlay_entries=self._build_initial_entries([], item_files, entries) | {verdict_path: ""},
            previous_outputs={},
            reference_entries={},
            outputs={"verdict": ArtifactBinding(VERDICT_ARTIFACT, (verdict_path,))},
            task=format_agent_review_id(gate),
            round=max(task.round for task in tasks),
            agent=self.resolve_agent(approver),
            prompt=prompt,
            item=first_task.item if len(tasks) == 1 else None,
            item_files=tuple(path for path in item_files if path not in entries),
            inputs={name: ArtifactBinding(artifacts[name], tuple(version)) for name, version in versions.items()},
            notes=tuple(first_task.notes),
            answered_note_count=len(first_task.notes),
            is_revision=False,
            is_resumed=False,
            answered_questions=first_task.answered_questions if len(tasks) == 1 else (),
        )

    def resolve_output_paths(self, task: Task, variables: TemplateVariables) -> dict[str, tuple[str, ...]]:
        """Return the rendered paths of each output of `task`.

        Raise `TaskError` if a path belongs to another accepted artifact, or is inside another task's locked one.
        """
        state = self.context.state
        artifact_index = state.artifact_index
        output_paths = {
            name: self.input_resolver.render_artifact_paths(task, name, variables)
            for name in state.get_stage(task).outputs
        }
        for name, path in ((name, path) for name, paths in output_paths.items() for path in paths):
            owner_name = artifact_index.artifact_by_path.get(path, name)
            if owner_name != name and artifact_index.accepted_by_path.get(path):
                raise TaskError(f"{path} is the path of both {name} and {owner_name}; give each its own")
            for directory in iter_parent_directories(path):
                accepted = artifact_index.get_visible_entry(directory, state.tasks)
                if accepted and accepted.task is not task and state.is_locked(accepted.task):
                    raise TaskError(f"{path} is inside {accepted.artifact}, which is locked; give {name} another path")
        return output_paths

    def _build_initial_entries(
        self, cleared_paths: list[str], item_files: ArtifactVersion, input_entries: ArtifactVersion
    ) -> ArtifactVersion:
        """Return the entries that remove `cleared_paths`, then add `item_files`, and then the inputs."""
        entries = dict.fromkeys(cleared_paths, "")
        for path, entry in item_files.items():
            if find_covering_path(path, input_entries):
                continue
            covering_path = find_covering_path(path, entries) or path
            if covering_path == path:
                entries[path] = entry
            else:
                # A file with an entry of its own would be read-only inside an output directory.
                changes = {path.removeprefix(covering_path): entry}
                entries[covering_path] = self.context.trees.edit_tree(entries[covering_path], changes)
        return entries | input_entries

    def _build_request(
        self,
        stage: Stage,
        *,
        overlay_entries: ArtifactVersion,
        previous_outputs: ArtifactVersion,
        reference_entries: ArtifactVersion,
        outputs: dict[str, ArtifactBinding],
        **job_fields: Unpack[_JobFields],
    ) -> AttemptRequest:
        state = self.context.state
        plan, start_event, secrets = state.plan, state.start_event, self.context.secret_filter.secret_values
        agent, write_fixtures = job_fields["agent"], None
        if agent and start_event.fixtures:
            # No tool runs, so the job needs neither a sandbox nor the forge.
            stage = replace(stage, requires=(), sandbox=None)
            if not self._fixture_selector or self._fixture_selector.workflow is not plan.workflow:
                self._fixture_selector = FixtureSelector(self.context.trees, state, _VERDICT_PATHS)
            write_fixtures = partial(write_fixture_outputs, self.context.trees, self._fixture_selector)
        sandbox, server_levels = self._sandbox_resolver.resolve_policy(state.workflow, job_fields["task"], stage, agent)
        date, transcript_mode = format_utc_date(self.context.clock.now()), self.catalog.transcripts
        params = build_run_variables(self.context, stage)["params"]
        declared_params = stage.param_scopes[-1].params if stage.param_scopes else plan.workflow.params
        file_params = {name: path for name, path in params.items() if declared_params[name].type == "file" and path}
        run_variable = build_run_variables(self.context, None)["run"]
        event = None if stage.cache and is_event_hidden(state, stage) else run_variable["event"]
        repository = BaseCommitReader(self.context.trees, self.context.base_tree) if agent else None
        forge_reader = None
        if "forge_read" in stage.requires:
            forge_reader = require_readable_forge(self.context.run_repository, start_event.forge).create_reader()

        run_files = (plan.support_files if stage.checkout else {}) | flatten_artifacts(plan.attachments)
        output_paths = {path for binding in outputs.values() for path in binding.paths}
        read_only_paths = (
            frozenset(path for path, entry in (run_files | overlay_entries).items() if entry) - output_paths
        )

        def create_job(
            workspace: Workspace,
            launcher: WorkspaceLauncher,
            cancellation_token: CancellationToken,
            monitor: JobMonitor,
        ) -> Job:
            # This runs on a worker thread, so it reads only immutable values, never `state`.
            return Job(
                run=start_event.run,
                stage=stage,
                role_description=plan.workflow.roles[stage.role].description if stage.role else "",
                params=params,
                file_params=file_params,
                event=event,
                issue=start_event.issue,
                pull=run_variable["pull"],
                outputs=outputs,
                workspace=workspace.root,
                read_only_paths=read_only_paths,
                visible_workspace=launcher.get_visible_root(sandbox) if agent else None,
                previous_outputs_directory=workspace.previous_directory,
                scratch_directory=workspace.scratch_directory,
                idempotency_key=compute_digest(
                    (start_event.run, start_event.time, job_fields["task"], job_fields["round"])
                ),
                environ=self.environ,
                secrets=secrets,
                cancellation_token=cancellation_token,
                monitor=monitor,
                launcher=launcher,
                sandbox=sandbox,
                date=date,
                repository=repository,
                forge_reader=forge_reader,
                write_fixtures=write_fixtures,
                transcript_mode=transcript_mode,
                **job_fields,
            )

        preparation = None
        if stage.prepare and can_stage_run_programs(stage, agent):
            settings = (
                params,
                sandbox.level,
                sandbox.mounts,
                self.environ.get("PATH"),
                ascii(self.context.store.repo.root),
            )
            preparation = PreparationRequest(
                compute_preparation_key(self.context.trees, plan, stage, settings), run_files
            )
        defers_history = self._should_defer_history(stage, agent)
        return AttemptRequest(
            create_job=create_job,
            prewarm_worker=partial(prewarm_worker, None if write_fixtures else agent),
            sandbox=sandbox,
            server_levels=server_levels,
            preparation=preparation,
            outputs=outputs,
            requires_checkout=stage.checkout,
            history=self._get_checkout_history(stage, agent, not defers_history) if stage.checkout else {},
            fetch_history=partial(self._get_checkout_history, stage, agent, True) if defers_history else None,
            remote_git_runner=lambda *args: self.context.run_repository.origin.run_git(*args),
            base_commit=plan.base,
            initial_tree=self.context.base_tree if stage.checkout else "",
            overlay_entries=run_files | overlay_entries,
            read_only_paths=read_only_paths,
            previous_outputs=previous_outputs,
            reference_entries=reference_entries,
            secrets=secrets,
            should_check_markers=state.has_merge_conflicts,
            pull_diff=state.pull.diff if state.pull else None,
        )

    def _should_defer_history(self, stage: Stage, agent: Agent | None) -> bool:
        """Return True if the base's history is incomplete, and its fetch can wait until `stage` runs git.

        The fetch then counts towards the stage's timeout. A coding CLI or an MCP server has shorter timeouts for
        starting up, and `prepare` resets the checkout during the attempt.
        """
        return (
            self.context.branches.is_shared
            and self.context.run_repository.origin.has_unfetched_history
            and stage.checkout
            and stage.history
            and can_stage_run_programs(stage, agent)
            and not (stage.prepare or (agent and (agent.is_program or select_command_servers(stage, agent))))
            and (stage.timeout is None or stage.timeout >= MIN_DEFERRED_HISTORY_TIMEOUT_SECONDS)
        )

    def _get_checkout_history(self, stage: Stage, agent: Agent | None, should_fetch: bool) -> GitHistoryFiles:
        """Return the history files for a checkout. With `should_fetch`, fetch the history if a program can read it."""
        base_commit, base_branch = self.context.state.plan.base, self.context.state.start_event.base_branch
        if not stage.history:
            return build_history_files(f"{base_commit}\n".encode(), "", base_commit, base_branch)
        if should_fetch and can_stage_run_programs(stage, agent):
            self.context.branches.fetch_history()
        repo = self.context.store.repo
        if self._cached_history is None or self._cached_history[0] != repo.shallow_commits:
            self._cached_history = repo.shallow_commits, repo.read_packed_tags()
        return build_history_files(*self._cached_history, base_commit, base_branch)

    def _diff_draft(self, base_tree: TreeEntry, input_entries: ArtifactVersion, draft_entries: ArtifactVersion) -> str:
        """Return the diff to `draft_entries` from the inputs or else the base. A new single file is omitted."""
        old_entries = {
            path: input_entries.get(path) or self.context.artifact_tree.extract_artifact(base_tree, path)
            for path in draft_entries
        }
        new_entries = {path: entry for path, entry in draft_entries.items() if old_entries[path]}
        return diff_artifact_versions(self.context, old_entries, new_entries)

    def _resolve_absent_input_paths(
        self, task: Task, absent_names: list[str], variables: TemplateVariables
    ) -> list[str]:
        """Return the paths of inputs whose writer was skipped, so that their versions in the base can be removed."""
        absent_paths: list[str] = []
        for name in absent_names:
            with contextlib.suppress(TaskError):
                paths = self.input_resolver.render_artifact_paths(task, name, variables)
                absent_paths += [path for path in paths if path != "./"]
        return absent_paths


def select_drafts(
    task: Task, input_versions: ArtifactMap, output_paths: dict[str, tuple[str, ...]], is_partial: bool = False
) -> ArtifactVersion:
    """Return the previous round's outputs or, if `is_partial`, an unfinished attempt's.

    Omit one that is also an input if the inputs have changed since.
    """
    outputs, fingerprint = (
        (task.partial_outputs, task.partial_fingerprint) if is_partial else (task.outputs, task.draft_fingerprint)
    )
    return {
        path: entry
        for name, paths in output_paths.items()
        if name not in input_versions or fingerprint == task.fingerprint
        for path in paths
        if (entry := outputs.get(name, {}).get(path))
    }
