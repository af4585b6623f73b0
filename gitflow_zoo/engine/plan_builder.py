"""Construction of a run's plan, which pins its spec, params, attached files and base commit."""

import os
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from gitflow_zoo.core.signals import RunPlan, Signal
from gitflow_zoo.core.values import ArtifactMap, ArtifactVersion, TreeEntry
from gitflow_zoo.engine.catalog_lookup import require_agent_available
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.run_cause import RunCause
from gitflow_zoo.engine.secret_filter import SecretFilter
from gitflow_zoo.engine.tasks.sandboxing import describe_sandbox_problem
from gitflow_zoo.errors import Refused, UntrackedUploadError
from gitflow_zoo.git.refs import TRACKING_PREFIX
from gitflow_zoo.git.store import GitStore
from gitflow_zoo.git.trees import get_entry_oid, is_file_entry
from gitflow_zoo.log import DebugLogger
from gitflow_zoo.spec.agent_catalog import load_catalog, select_agent_for_role
from gitflow_zoo.spec.agent_config import Agent
from gitflow_zoo.spec.artifact_content import MAX_ARTIFACT_FILE_BYTES
from gitflow_zoo.spec.diagnostics import find_equivalent_name
from gitflow_zoo.spec.model import Workflow
from gitflow_zoo.spec.params import bind_params
from gitflow_zoo.spec.sandbox_levels import list_workflow_levels
from gitflow_zoo.storage.artifact_tree import FILE_TOO_LARGE_MESSAGE
from gitflow_zoo.workspace.filesystem import get_git_file_mode, walk_files
lazy from gitflow_zoo.core.rules.fork_scope import remove_approver_restrictions
lazy from gitflow_zoo.engine.reviews.approver_checks import require_resolvable_approvers
lazy from gitflow_zoo.spec.agent_overrides import inherit_agent_overrides
lazy from gitflow_zoo.spec.event_requirements import find_unmet_requirement
lazy from gitflow_zoo.spec.loader import find_spec_files, load_spec

_logger = DebugLogger(__name__)


EXTERNAL_ATTACHMENT_DIRECTORY = "zoo-params"
"""The workspace directory for `file` params that come from outside the repository."""


def resolve_spec_path(root: Path, spec: str, allow_external_paths: bool = True) -> Path:
    """Return the file for `spec`, which is a path or the id of a spec in specs/."""
    paths_by_id = {path.stem: path for path in find_spec_files(root)}
    for path in (*([Path(spec)] if allow_external_paths else []), root / spec):
        if os.path.isfile(path) and (allow_external_paths or path.resolve().is_relative_to(root)):
            return path
    if spec_id := find_equivalent_name(spec, paths_by_id):
        return paths_by_id[spec_id]
    if paths_by_id:
        hint = f"The specs here are: {', '.join(paths_by_id)}."
    else:
        hint = "Get one with `zoo init --example release_notes`."
    raise Refused(f"There is no spec {spec!r}. {hint}")


def find_support_directory(root: Path, spec_path: Path) -> str | None:
    """Return the directory that is named after the spec, relative to `root` and with a final `/`, if there is one."""
    directory = spec_path.resolve().with_suffix("")
    return (
        f"{directory.relative_to(root).as_posix()}/" if directory.is_dir() and directory.is_relative_to(root) else None
    )


def resolve_role_agents(
    workflow: Workflow, root: Path, environ: Mapping[str, str], has_fixtures: bool = False
) -> tuple[dict[str, Agent], list[str]]:
    """Return the agent of each agent role that `workflow` uses, and an error for each unavailable agent or sandbox.

    With `has_fixtures`, no agent is needed.
    """
    stages = workflow.stages.values()
    gates = (workflow.gates[stage.gate] for stage in stages if stage.gate)
    used_roles = dict.fromkeys([*(stage.role for stage in stages), *(gate.approver for gate in gates)])
    catalog = load_catalog(root)
    agents, errors = {}, []
    for role in (role for role in used_roles if role and workflow.roles[role].kind == "agent" and not has_fixtures):
        try:
            agents[role] = select_agent_for_role(catalog, workflow, role)
            require_agent_available(role, agents[role], environ)
        except Refused as error:
            errors.append(str(error))
    strict_stage_names = [
        name for name, levels in list_workflow_levels(workflow, agents).items() if "strict" in levels.values()
    ]
    return agents, [*errors, *filter(None, [describe_sandbox_problem(strict_stage_names, environ)])]


class PlanBuilder:
    """Builds a `RunPlan` and writes the files that it refers to into the object database.

    If `allow_external_paths` is true, paths may point anywhere on this machine. It must be false for remote input,
    such as a comment. If `allow_untracked_files` is false, a `file` param that Git does not track raises
    `UntrackedUploadError`. `is_base_foreign` means that the base is an event's commit instead of the spec's, so the
    spec's support directories replace those of the base. `root` replaces the work tree in a bare repository.
    """

    def __init__(
        self,
        store: GitStore,
        allow_external_paths: bool,
        allow_untracked_files: bool,
        is_base_foreign: bool = False,
        root: Path | None = None,
    ) -> None:
        self.store, self.trees, self.root = store, store.trees, root or store.repo.root
        self.is_base_foreign = is_base_foreign
        self.allow_external_paths, self.allow_untracked_files = allow_external_paths, allow_untracked_files

    def build_plan(
        self, spec: str | None, raw_params: Mapping[str, str], base: str, previous_plan: RunPlan | None = None
    ) -> RunPlan:
        """Return a plan on the commit `base`. An omitted `spec` and omitted params come from `previous_plan`."""
        if spec:
            workflow, source, support_files = self._load_spec(spec, base)
        else:
            assert previous_plan
            workflow, source, support_files = previous_plan.workflow, previous_plan.source, previous_plan.support_files
        support_files = {
            path: entry
            for path, entry in support_files.items()
            if self.is_base_foreign or not self.trees.get_entry(self.trees.get_commit_tree(base), path)
        }
        params = bind_params(workflow, raw_params, previous_plan.params if previous_plan else None)
        secret_filter = SecretFilter(self.store, workflow)
        secret_filter.validate_params(params)
        file_params = [name for name in params if workflow.params[name].type == "file" and params[name] is not None]
        previous_attachments = previous_plan.attachments if previous_plan else {}
        local_paths = {
            name: self._find_local_file(params[name], is_explicit=name in raw_params)
            for name in file_params
            if name in raw_params or name not in previous_attachments
        }
        if not self.allow_untracked_files:
            self._require_tracked_files(local_paths)
        attachments: ArtifactMap = {}
        for name in file_params:
            if name not in local_paths:
                attachments[name] = previous_attachments[name]
            elif local_path := local_paths[name]:
                attachments[name] = self._attach_local_file(name, local_path, secret_filter)
            else:
                attachments[name] = self._attach_base_file(name, params[name], base)
            params[name] = next(iter(attachments[name]))
        return RunPlan(
            workflow=workflow,
            source=source,
            params=params,
            attachments=attachments,
            support_files=support_files,
            base=base,
        )

    def _load_spec(self, spec: str, base: str) -> tuple[Workflow, str, ArtifactVersion]:
        """Return the workflow of `spec`, the id of a tree with its source files, and its support files."""
        spec_path = resolve_spec_path(self.root, spec, self.allow_external_paths)
        with _logger.log_duration("Loading %s", spec_path):
            loaded_spec = load_spec(spec_path)
        absolute_paths = {name: os.path.abspath(spec_path.parent / name) for name in loaded_spec.files}
        common_directory = os.path.commonpath([os.path.dirname(path) for path in absolute_paths.values()])
        secret_filter = SecretFilter(self.store, loaded_spec.workflow)
        entries = {
            os.path.relpath(absolute_paths[name], common_directory): secret_filter.write_checked_blob(name, content)
            for name, content in loaded_spec.files.items()
        }
        return (
            loaded_spec.workflow,
            get_entry_oid(self.trees.edit_tree("", entries)),
            {
                prefix: entry
                for path in (spec_path, *loaded_spec.used_spec_paths)
                for prefix, entry in self._store_support_files(path, base, secret_filter).items()
            },
        )

    def _store_support_files(self, spec_path: Path, base: str, secret_filter: SecretFilter) -> ArtifactVersion:
        """Store the directory that is named after the spec, unless `base` contains it and is not foreign.

        A spec need not be committed, so the scripts in that directory need not be either.
        """
        prefix = find_support_directory(self.root, spec_path)
        if not prefix or (not self.is_base_foreign and self.trees.get_entry(self.trees.get_commit_tree(base), prefix)):
            return {}
        head = self.store.objects.resolve_commit("HEAD") if self.is_base_foreign else None
        if committed_entry := head and self.trees.get_entry(self.trees.get_commit_tree(head), prefix):
            return {prefix: committed_entry}
        output = self.store.repo.run_git("ls-files", "-z", "-co", "--exclude-standard", "--", f":(literal){prefix}")
        unignored_paths = set(output.split("\0"))
        entries = {
            path: secret_filter.write_checked_blob(path, (self.root / path).read_bytes(), get_git_file_mode(file_stat))
            for path, file_stat in walk_files(self.root, prefix)
            if path in unignored_paths
            and not (self.root / path).is_symlink()
            and file_stat.st_size <= MAX_ARTIFACT_FILE_BYTES
        }
        return {prefix: self.trees.get_entry(self.trees.edit_tree("", entries), prefix)} if entries else {}

    def _find_local_file(self, value: str, is_explicit: bool) -> Path | None:
        """Return the file on this machine that the path `value` refers to, if there is one and that is allowed.

        An explicit path is resolved against the current directory first. A default is relative to the repository root.
        """
        candidates = [Path(os.path.expanduser(value)), self.root / value] if is_explicit else [self.root / value]
        return next(filter(os.path.isfile, candidates), None) if self.allow_external_paths else None

    def _get_repository_path(self, local_path: Path) -> str | None:
        """Return the target of `local_path` relative to the repository root, or None if it is outside the work tree."""
        target = local_path.resolve()
        is_inside = target.is_relative_to(self.root) and ".git" not in target.relative_to(self.root).parts
        return target.relative_to(self.root).as_posix() if is_inside else None

    def _require_tracked_files(self, local_paths: Mapping[str, Path | None]) -> None:
        def is_tracked(local_path: Path) -> bool:
            path = self._get_repository_path(local_path)
            return (
                path in self.store.repo.run_git("ls-files", "-z", "--", f":(literal){path}").split("\0")
                if path
                else False
            )

        if untracked := {
            name: str(path.resolve()) for name, path in local_paths.items() if path and not is_tracked(path)
        }:
            raise UntrackedUploadError(untracked)

    def _attach_local_file(self, param_name: str, local_path: Path, secret_filter: SecretFilter) -> ArtifactVersion:
        path = (
            self._get_repository_path(local_path) or f"{EXTERNAL_ATTACHMENT_DIRECTORY}/{param_name}/{local_path.name}"
        )
        return {path: self._store_file(local_path.resolve(), secret_filter)}

    def _attach_base_file(self, param_name: str, value: str, base: str) -> ArtifactVersion:
        path = os.path.normpath(value)
        entry = self.trees.get_entry(self.trees.get_commit_tree(base), path)
        if not is_file_entry(entry):
            local_scope = "on this machine or " if self.allow_external_paths else ""
            raise Refused(f"The param {param_name} is {value!r}, which is not a file {local_scope}in the run's base.")
        if self.store.objects.get_object_size(get_entry_oid(entry)) > MAX_ARTIFACT_FILE_BYTES:
            raise Refused(f"{value} {FILE_TOO_LARGE_MESSAGE}.")
        return {path: entry}

    def _store_file(self, path: Path, secret_filter: SecretFilter) -> TreeEntry:
        if path.stat().st_size > MAX_ARTIFACT_FILE_BYTES:
            raise Refused(f"{path} {FILE_TOO_LARGE_MESSAGE}.")
        return secret_filter.write_checked_blob(path, path.read_bytes(), get_git_file_mode(path.stat()))


def build_revised_plan(
    context: RunContext, signal: Signal, allow_external_paths: bool, upload_files: bool = False
) -> RunPlan:
    """Return the run's plan with the spec, params and base of `signal` applied."""
    previous_plan, store = context.state.plan, context.store
    base = previous_plan.base
    if signal.base:
        context.branches.fetch_history()
        # A comment's author sees the forge's branches, and not those of the machine that handles the comment.
        is_remote_name = context.branches.is_shared and not allow_external_paths
        commit = (
            (context.branches.fetch_base_branch(signal.base) if is_remote_name else None)
            or store.objects.resolve_commit(signal.base)
            or store.objects.resolve_commit(TRACKING_PREFIX + signal.base)
            or context.branches.fetch_revision(signal.base)
        )
        if commit is None:
            raise Refused(f"{signal.base!r} does not resolve to a commit. Give a branch, a tag or a commit for --base.")
        base = commit
    state = context.state
    plan = rebuild_plan(
        context,
        signal.spec,
        signal.params,
        base=base,
        allow_external_paths=allow_external_paths,
        allow_untracked_files=upload_files or not context.branches.is_shared,
        is_fork_of_hosted_run=state.start_event.is_fork_of_hosted_run,
    )
    if signal.spec and plan.workflow.has_external_approvers:
        require_resolvable_approvers(context, plan.workflow, state.start_event.forge)
    return plan


def rebuild_plan(
    context: RunContext,
    spec: str | None,
    params: Mapping[str, str],
    *,
    base: str | None = None,
    allow_external_paths: bool = True,
    allow_untracked_files: bool = True,
    is_fork_of_hosted_run: bool,
) -> RunPlan:
    """Return the plan of the run in `context` with `spec`, `params` and `base` applied, for itself or for its fork."""
    state = context.state
    cause = RunCause(event=state.trigger_event, issue=state.start_event.issue, pull=state.pull)
    builder = PlanBuilder(context.store, allow_external_paths, allow_untracked_files, cause.has_own_base)
    plan = builder.build_plan(spec, params, base or state.plan.base, state.plan)
    is_local = is_fork_of_hosted_run or not state.has_hosted_forge
    if spec and (requirement := find_unmet_requirement(plan.workflow, cause.supplied_fields, is_local)):
        raise Refused(f"The spec {requirement}, and run {state.run} has none. Add a guard, or start a new run.")
    workflow = inherit_agent_overrides(plan.workflow, state.workflow)
    return replace(plan, workflow=remove_approver_restrictions(workflow) if is_fork_of_hosted_run else workflow)
