"""Creation of a run, either in this repository or by dispatching a GitHub Actions workflow."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.branch_names import get_ledger_branch, validate_run_id
from gitflow_zoo.core.values import ForgeName, is_hosted_forge
from gitflow_zoo.engine.catalog_lookup import resolve_catalog_directory
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.plan_builder import PlanBuilder, find_support_directory, resolve_role_agents, resolve_spec_path
from gitflow_zoo.engine.run_cause import RunCause, fetch_manual_cause
from gitflow_zoo.engine.run_repository import RunRepository
from gitflow_zoo.engine.secret_filter import SecretFilter
from gitflow_zoo.engine.stops.scopes import report_failed_first_push
from gitflow_zoo.engine.tasks.agent_requirements import check_forge_access
from gitflow_zoo.engine.uncommitted_scripts import describe_uncommitted_scripts
from gitflow_zoo.errors import Refused
from gitflow_zoo.execution.sandbox.supervised_sandbox import prestart_fork_server
from gitflow_zoo.git.refs import HEADS_PREFIX, TRACKING_PREFIX
from gitflow_zoo.spec.event_requirements import find_unmet_requirement
from gitflow_zoo.spec.model import Workflow
from gitflow_zoo.storage.run_branches import ConcurrentUpdateError
lazy from gitflow_zoo.engine.experiments.fixture_import import import_fixtures
lazy from gitflow_zoo.engine.operations.dispatch_inputs import SUBJECT_INPUTS, encode_dispatch_inputs, get_form_filename
lazy from gitflow_zoo.engine.reviews.approver_checks import require_resolvable_approvers
lazy from gitflow_zoo.spec.loader import load_spec
lazy from gitflow_zoo.spec.params import bind_params


def create_run(
    run_repository: RunRepository,
    spec: str,
    params: Mapping[str, str],
    run_id: str | None,
    *,
    forge: ForgeName,
    shared: bool,
    trigger: Literal["manual", "schedule", "issue", "event"],
    issue: int | dict[str, Any] | None,
    pull: int | None,
    cause: RunCause | None,
    by: str | None,
    upload_files: bool,
    fixtures_directory: Path | None = None,
    ignores_cache: bool = False,
) -> RunContext:
    """Create the ledger of a new run and return its context. Generate an id if `run_id` is None."""
    store, repo = run_repository.store, run_repository.store.repo
    is_hosted = is_hosted_forge(forge)
    if fixtures_directory and (is_hosted or shared):
        option = "--shared" if shared else f"--forge {forge}"
        raise Refused(f"A run with --fixtures is local, so that it publishes nothing. Remove {option}.")
    if shared and (is_hosted or not run_repository.is_origin_serving(fetch=True, required=True)):
        raise Refused("--shared needs an origin that is a bare repository with `zoo hooks install`, and no --github.")
    if not shared:
        prestart_fork_server()
    cause = cause or (
        RunCause(issue=issue) if isinstance(issue, dict) else fetch_manual_cause(run_repository, issue, pull)
    )
    base = cause.base or store.objects.resolve_commit("HEAD")
    if base is None:
        raise Refused("A run starts from a commit, and this repository has none. Commit something first.")
    # The params of a form or an issue come from a remote user, who must not be able to read this machine's files.
    is_local_user = by is None and trigger == "manual"
    allow_untracked_files = upload_files or not (is_hosted or shared)
    plan_builder = PlanBuilder(store, is_local_user, allow_untracked_files, cause.has_own_base, cause.spec_root)
    plan = plan_builder.build_plan(spec, params, base)
    _require_supplied_fields(plan.workflow, cause.supplied_fields, is_local=not is_hosted)
    if not shared:
        require_runnable_workflow(run_repository, forge, plan.workflow, has_fixtures=fixtures_directory is not None)
    fixtures = import_fixtures(store, fixtures_directory, plan.workflow) if fixtures_directory else None
    if is_hosted and not repo.origin_url:
        raise Refused("This repository has no remote named origin. Add it with `git remote add origin URL`.")
    by = by or (_get_forge_login(run_repository, forge) if is_hosted else repo.user_identity)
    base_branch = cause.base_branch or (
        _resolve_base_branch(run_repository, forge) if is_hosted else repo.current_branch
    )

    context = create_unused_context(run_repository, plan.workflow.id, run_id, is_hosted, shared)
    if plan.workflow.has_external_approvers:
        require_resolvable_approvers(context, plan.workflow, forge)
    cause = cause.mask_and_store(store.trees, SecretFilter(store, plan.workflow))
    context.journal.initialize_state(
        ev.RunStarted(
            run=context.run_id,
            forge=forge,
            is_hook_driven=shared or cause.spec_root is not None,
            base_branch=base_branch,
            trigger=trigger,
            event=cause.event and replace(cause.event, actor=cause.event.actor or by),
            issue=cause.issue,
            pull=cause.pull,
            plan=plan,
            fixtures=fixtures,
            ignores_cache=ignores_cache,
            by=by,
        )
    )
    save_first_batch(context, is_unattended=not is_local_user)
    if is_local_user and not cause.has_own_base:
        support_directory = find_support_directory(repo.root, resolve_spec_path(repo.root, spec))
        if notice := describe_uncommitted_scripts(store, plan, support_directory):
            context.listener.notice(notice)
    return context


def create_unused_context(
    run_repository: RunRepository, spec_id: str, run_id: str | None, is_hosted: bool = False, shared: bool = False
) -> RunContext:
    """Return the context of a new run. Generate an id if `run_id` is None, and raise `Refused` if it is in use."""
    run_id = _allocate_run_id(run_repository, spec_id, run_id)
    context = run_repository.create_context(run_id, is_hosted, shared)
    context.branches.fetch_tips()
    if context.branches.tips or context.objects.resolve_commit(TRACKING_PREFIX + get_ledger_branch(run_id)):
        raise _build_duplicate_error(run_id)
    return context


def save_first_batch(context: RunContext, is_unattended: bool) -> None:
    """Create the ledger's branch. Raise `Refused` if another process has created it."""
    try:
        with report_failed_first_push(context, is_unattended):
            context.journal.save_events(durable=context.branches.is_shared)
    except ConcurrentUpdateError:
        raise _build_duplicate_error(context.run_id) from None


def _build_duplicate_error(run_id: str) -> Refused:
    return Refused(f"Run {run_id} exists already. Choose another --id, or resume it: `zoo sync {run_id}`.")


def dispatch_run(
    run_repository: RunRepository,
    spec: str,
    params: Mapping[str, str],
    run_id: str | None,
    subject_numbers: Mapping[str, int],
) -> tuple[str, str]:
    """Dispatch the workflow of `spec` in GitHub Actions, and return the run id and the workflow's URL.

    `subject_numbers` may have the keys `issue` and `pull`.
    """
    store = run_repository.store
    spec_path = resolve_spec_path(store.repo.root, spec)
    workflow = load_spec(spec_path).workflow
    _require_supplied_fields(workflow, ["event", *subject_numbers] if subject_numbers else [])
    bound_params = bind_params(workflow, params)
    SecretFilter(store, workflow).validate_params(bound_params)
    provider, workflow_filename = run_repository.get_forge_provider(), get_form_filename(workflow.id)
    provider.require_credentials()
    run_id = _allocate_run_id(run_repository, workflow.id, run_id)
    if run_repository.find_run(run_id):
        raise Refused(f"Run {run_id} exists already. Choose another --id.")
    branch = store.repo.current_branch
    remote_branch = branch if branch and store.objects.resolve_commit(TRACKING_PREFIX + branch) else None
    inputs = encode_dispatch_inputs(workflow, {name: bound_params[name] for name in params}, run_id, subject_numbers)
    provider.dispatch_workflow(workflow_filename, inputs, remote_branch)
    return run_id, provider.get_workflow_url(workflow_filename)


def require_runnable_workflow(
    run_repository: RunRepository, forge: ForgeName, workflow: Workflow, has_fixtures: bool
) -> None:
    """Raise `Refused` if this machine lacks an agent, a sandbox or the forge access that `workflow` needs."""
    catalog_directory = resolve_catalog_directory(run_repository.store)
    if errors := resolve_role_agents(workflow, catalog_directory, run_repository.environ, has_fixtures)[1]:
        raise Refused("\n".join(errors))
    if not has_fixtures:
        check_forge_access(run_repository, forge, workflow)


def _require_supplied_fields(workflow: Workflow, supplied_fields: list[str], is_local: bool = False) -> None:
    if requirement := find_unmet_requirement(workflow, supplied_fields, is_local):
        subjects = ("issue", "pull") if requirement.fields == ("event",) else requirement.fields
        options = " or ".join(f"--{subject} NUMBER" for subject in subjects)
        inputs = " or ".join(SUBJECT_INPUTS[subject] for subject in subjects)
        raise Refused(f"The spec {workflow.id} {requirement}. Give it {options}, or {inputs} in its form in Actions.")


def _allocate_run_id(run_repository: RunRepository, spec_id: str, requested_id: str | None) -> str:
    """Validate and return `requested_id`. If it is None, generate an id from `spec_id` that no local ledger uses."""
    prefix = re.sub(r"[^a-z0-9_]+", "-", spec_id.lower()).strip("-")[:50] or "run"
    while True:
        run_id = validate_run_id(f"{prefix}-{os.urandom(3).hex()}" if requested_id is None else requested_id)
        if requested_id or not run_repository.store.objects.resolve_commit(HEADS_PREFIX + get_ledger_branch(run_id)):
            return run_id


def _get_forge_login(run_repository: RunRepository, forge: ForgeName) -> str:
    provider = run_repository.get_forge_provider(forge)
    provider.require_credentials()
    try:
        return provider.get_current_user()
    except Refused:
        # The token of a bot or an app has no user. The machine's account name could be a stranger's login.
        identity = run_repository.store.repo.user_identity
        return identity if "@" in identity else ""


def _resolve_base_branch(run_repository: RunRepository, forge: ForgeName) -> str:
    """Return the target of the result's pull request: the current branch, or the default one if `HEAD` is detached."""
    store, provider = run_repository.store, run_repository.get_forge_provider(forge)
    branch = store.repo.current_branch
    if branch is None:
        return provider.get_default_branch()
    if not (store.objects.resolve_commit(TRACKING_PREFIX + branch) or run_repository.origin.list_branches(branch)):
        raise Refused(
            f"The result goes to {branch}, which {provider.display_name} does not have. "
            f"First `git push -u origin {branch}`."
        )
    return branch
