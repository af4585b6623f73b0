"""The background process that a Git hook starts to fire `push` triggers, and sync the updated runs."""

import contextlib
import os
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from gitflow_zoo.api import Zoo
from gitflow_zoo.automation.background_sync import LoggingListener, sync_owned_run
from gitflow_zoo.core.branch_names import extract_run_id
from gitflow_zoo.engine.sync_control import SyncControl
from gitflow_zoo.errors import ZooError
from gitflow_zoo.forge.repository_events import build_push_event
lazy from gitflow_zoo.automation.triggers import fire_matching_triggers
lazy from gitflow_zoo.engine.committed_specs import export_triggered_specs

MAX_CONCURRENT_SYNC_COUNT = 8
MAX_HOOK_LOG_BYTES = 5_000_000


def detach_hook_process() -> None:
    """Detach from the terminal or SSH session, and truncate the log on stderr if it exceeds `MAX_HOOK_LOG_BYTES`."""
    with contextlib.suppress(PermissionError):
        os.setsid()
    # The hook script ignores SIGHUP, and tasks would inherit that disposition.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    if os.fstat(2).st_size > MAX_HOOK_LOG_BYTES:
        os.ftruncate(2, 0)


def sync_updated_runs(updated_refs: str, write_line: Callable[[str], None]) -> None:
    """Sync each run that has a branch in `updated_refs`, or that a push in it starts.

    Each line is a ref or, from `post-receive`, the old commit, the new commit and the ref.

    The syncs are concurrent, so that a slow run does not delay the others.
    """
    run_ids = [run_id for ref in updated_refs.split() if (run_id := extract_run_id(ref))]
    try:
        run_ids += _fire_push_triggers(updated_refs, write_line)
    except (ZooError, OSError) as error:
        write_line(f"The push triggers could not be checked: {error}")
    sync_controls = {run_id: SyncControl() for run_id in run_ids}

    def sync_and_log(run_id: str) -> None:
        listener = LoggingListener(run_id, write_line)
        try:
            with Zoo(listener=listener, sync_control=sync_controls[run_id]) as zoo:
                sync_owned_run(zoo, run_id, include_hosted=False)
        except (ZooError, OSError) as error:
            listener.notice(str(error))

    with ThreadPoolExecutor(MAX_CONCURRENT_SYNC_COUNT) as executor:
        try:
            list(executor.map(sync_and_log, sync_controls))
        except KeyboardInterrupt:
            for sync_control in sync_controls.values():
                sync_control.request_stop()
            raise


def _fire_push_triggers(updated_refs: str, write_line: Callable[[str], None]) -> list[str]:
    """In a shared repository, fire the triggers of the specs at `HEAD`, and return the ids of the runs to sync."""
    updates = (fields for line in updated_refs.splitlines() if len(fields := line.split()) == 3)
    if not (events := list(filter(None, (build_push_event(ref, old, new, "") for old, new, ref in updates)))):
        return []
    run_ids = []
    with Zoo() as zoo:
        if not (head := zoo.is_bare and zoo.store.objects.resolve_commit("HEAD")):
            return []
        with export_triggered_specs(zoo.store, head) as specs:
            for message in specs.errors:
                write_line(message)
            for event in events:
                event = replace(event, sender=zoo.store.objects.read_commit(event.commit).committer_email)
                run_ids += fire_matching_triggers(zoo, specs.workflows, event, write_line, specs.root)
    return run_ids
