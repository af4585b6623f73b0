"""The blocks of code whose errors are reported. A failed report never replaces the error that it was about."""

import contextlib
from collections.abc import Iterator

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.actions_detection import is_job_rerun
from gitflow_zoo.core.branch_names import validate_run_id
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.run_repository import RunRepository
from gitflow_zoo.log import mask_known_secrets
lazy from gitflow_zoo.core.sync_failures import has_recovered
lazy from gitflow_zoo.engine.reviews.forge_updates import update_forge
lazy from gitflow_zoo.engine.stops.causes import should_report_error
lazy from gitflow_zoo.engine.stops.reporter import close_failed_start_report, report_failed_start, report_stop

_REPORTED_ATTRIBUTE = "is_stop_reported"


@contextlib.contextmanager
def report_stops(run_repository: RunRepository, run_id: str, is_unattended: bool = False) -> Iterator[None]:
    """Report an error of the block on the run's forge, unless a nested block has, and raise it again.

    `is_unattended` means that no person reads this process's output, which is implied in Actions.
    """
    validate_run_id(run_id)
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if not getattr(error, _REPORTED_ATTRIBUTE, False):
            is_reported = True
            with _suppress_report_errors(run_repository):
                is_reported = report_stop(run_repository, run_id, error, is_unattended)
            setattr(error, _REPORTED_ATTRIBUTE, is_reported)
        raise


@contextlib.contextmanager
def report_failed_first_push(context: RunContext, is_unattended: bool) -> Iterator[None]:
    """Report an error of the block in a new issue. A user who starts a run on a terminal sees it there instead."""
    run_repository, should_report = context.run_repository, is_unattended and context.state.has_hosted_forge
    try:
        yield
    except Exception as error:
        if should_report and should_report_error(run_repository, error, is_unattended):
            with _suppress_report_errors(run_repository):
                report_failed_start(context, error)
        raise
    if should_report and is_job_rerun(run_repository.environ):
        with _suppress_report_errors(run_repository):
            close_failed_start_report(context)


def record_recovery(context: RunContext) -> None:
    """Remove the notice of the run's failure, if the sync that has just ended got past it. Requires the run's lock."""
    if has_recovered(context.state) and not context.find_foreign_lease():
        context.journal.record_event(ev.SyncFailed())
        context.journal.save_events(durable=True)
        update_forge(context)
        context.journal.save_events(durable=True)


@contextlib.contextmanager
def _suppress_report_errors(run_repository: RunRepository) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        run_repository.listener.notice(mask_known_secrets(f"The error could not be reported on the forge: {error}"))
