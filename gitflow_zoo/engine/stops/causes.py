"""Decides which errors concern everyone on a run, and describes them without secrets."""

import contextlib
import traceback

from gitflow_zoo.core.redaction import collect_secret_values, redact_secrets
from gitflow_zoo.engine.catalog_lookup import resolve_catalog_directory
from gitflow_zoo.engine.run_repository import RunRepository
from gitflow_zoo.errors import CorruptLedgerError, RunNotFoundError, ZooError, format_os_error
from gitflow_zoo.forge.hosted.errors import ForgeRequestError
from gitflow_zoo.git.push_refusal import PushFailedError
from gitflow_zoo.log import mask_known_secrets
from gitflow_zoo.spec.agent_catalog import load_catalog
from gitflow_zoo.spec.agent_config import AgentCatalog
from gitflow_zoo.spec.model import Workflow
from gitflow_zoo.storage.run_branches import ConcurrentUpdateError
from gitflow_zoo.views.escaping import sanitize_text, truncate_text

MAX_REASON_CHARACTERS = 3000


def should_report_error(run_repository: RunRepository, error: BaseException, is_unattended: bool) -> bool:
    """Return True if `error` stops the run, and either no person sees it or it would stop any engine."""
    if isinstance(error, KeyboardInterrupt):
        # A server syncs its runs when it starts again.
        return run_repository.is_in_actions
    if isinstance(error, ConcurrentUpdateError | RunNotFoundError):
        return False
    if is_unattended:
        return True
    if isinstance(error, PushFailedError):
        return error.refusal.is_rejected_by_origin
    if isinstance(error, ForgeRequestError):
        return error.status != 401
    return isinstance(error, CorruptLedgerError) or not isinstance(error, ZooError | OSError)


def describe_error(run_repository: RunRepository, workflow: Workflow | None, error: BaseException) -> str:
    """Return the cause of `error` and its remedy. The secrets of `workflow` and of every agent are masked."""
    if isinstance(error, KeyboardInterrupt):
        text = "The job was cancelled, or reached its time limit."
    elif isinstance(error, ZooError):
        text = str(error)
    elif isinstance(error, OSError):
        text = format_os_error(error)
    else:
        text = "An unexpected error occurred. Report it to zoo's maintainers, with the traceback from the log.\n"
        text += "".join(traceback.format_exception_only(error))
    catalog = AgentCatalog(agents={})
    # An invalid zoo.yml may be the error, and then no agent has run.
    with contextlib.suppress(ZooError):
        catalog = load_catalog(resolve_catalog_directory(run_repository.store))
    environ = run_repository.environ
    app_secrets = (environ.get(name, "") for name in run_repository.get_forge_provider().app_secret_variables)
    secrets = (*collect_secret_values(workflow, catalog, environ), *app_secrets)
    masked_text = sanitize_text(mask_known_secrets(redact_secrets(text, secrets)))
    return truncate_text(masked_text.encode(errors="replace").decode().strip(), MAX_REASON_CHARACTERS)
