"""Recovery of results that are missing from the ledger, because another engine updated it or the disk was full."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.reducers.run_events import replay_events
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.tasks.lifecycle import TaskLifecycle
from gitflow_zoo.errors import ZooError
from gitflow_zoo.git.connectivity import PrunedObjectsError, find_connectivity_error
from gitflow_zoo.storage.ledger import collect_referenced_oids
from gitflow_zoo.storage.spill_file import recover_spill_file, write_spill_file
from gitflow_zoo.workspace.pool import WorkspacePool


class ResultRecovery:
    """Preserve results and usage that could not be saved, and record them once that is possible."""

    def __init__(self, context: RunContext, lifecycle: TaskLifecycle, workspace_pool: WorkspacePool) -> None:
        self.context, self.lifecycle, self.workspace_pool = context, lifecycle, workspace_pool

    def recover_orphaned_results(self) -> None:
        """Record the usage and results in `context.journal.orphaned_events`.

        A result that matches no unfinished attempt is stored in `lifecycle.recovered_results` for a later start.
        """
        context, lifecycle = self.context, self.lifecycle
        orphaned_events, context.journal.orphaned_events = (
            self._drop_pruned_results(context.journal.orphaned_events),
            [],
        )
        recorded_usage = {
            (event.task, event.round, event.usage)
            for event in context.state.events
            if orphaned_events and isinstance(event, ev.UsageRecorded)
        }
        fingerprints: dict[str, str] = {}
        for event in orphaned_events:
            if isinstance(event, ev.TaskBecameReady):
                fingerprints[event.task] = event.fingerprint
            elif isinstance(event, ev.UsageRecorded) and (event.task, event.round, event.usage) not in recorded_usage:
                recorded_usage.add((event.task, event.round, event.usage))
                context.journal.record_event(event)
            elif isinstance(event, ev.TaskFinished):
                task, fingerprint = context.state.tasks.get(event.task), fingerprints[event.task]
                is_unfinished = task and (task.phase == "working" or task.status == "in_doubt")
                if task and is_unfinished and (task.round, task.fingerprint) == (event.round, fingerprint):
                    lifecycle.finish_task(task, event)
                else:
                    lifecycle.recovered_results[event.task, fingerprint, event.round] = event

    def _drop_pruned_results(self, events: list[ev.AnyEvent]) -> list[ev.AnyEvent]:
        """Return `events` without the `TaskFinished` events whose outputs are no longer in the repository."""

        def has_missing_objects(*results: ev.TaskFinished) -> bool:
            return find_connectivity_error(self.context.objects, collect_referenced_oids(results)) is not None

        results = [event for event in events if isinstance(event, ev.TaskFinished)]
        if not has_missing_objects(*results):
            return events
        pruned_results = list(filter(has_missing_objects, results))
        for task_id in dict.fromkeys(result.task for result in pruned_results):
            self.context.listener.notice(f"The uncommitted outputs of {task_id} are lost: git has pruned them.")
        return [event for event in events if event not in pruned_results]

    @contextlib.contextmanager
    def preserve_unsaved_results(self) -> Iterator[None]:
        """Load the spill file of an earlier sync. If the block fails, keep its unsaved results for the next sync."""
        context, spill_path = self.context, self.workspace_pool.get_spill_file_path(self.context.run_id)
        recovered_events = recover_spill_file(spill_path, context.objects, context.state.start_event.time)
        context.journal.orphaned_events += recovered_events
        try:
            yield
        except ZooError, OSError:
            # Write the small spill file before the ledger. If both are on one disk, it needs the space that
            # removing the workspaces has freed.
            unsaved_events = [*context.journal.unsaved_result_events, *self.lifecycle.unmerged_result_events]
            is_preserved = not unsaved_events or self._spill_results(spill_path, [*recovered_events, *unsaved_events])
            try:
                context.journal.save_events(durable=False)
            except PrunedObjectsError:
                raise
            except (ZooError, OSError) as error:
                detail = "Finished work is kept" if is_preserved else "Unsaved results could not be written to TMPDIR"
                if context.is_in_actions:
                    detail = "Results that were not pushed are lost with the runner"
                remedy = f"Fix the error, then run `zoo sync {context.run_id}`."
                raise ZooError(f"The ledger could not be written: {error}\n{detail}. {remedy}") from error
            if not (recovered_events or self.lifecycle.unmerged_result_events):
                spill_path.unlink(missing_ok=True)
            raise
        except Exception:
            # A reducer may have raised it, and an event that cannot be replayed would corrupt the ledger.
            with contextlib.suppress(Exception):
                replay_events(context.state.events)
                context.journal.save_events(durable=False)
            raise
        if recovered_events and not (context.journal.orphaned_events or self.lifecycle.recovered_results):
            spill_path.unlink()

    def _spill_results(self, spill_path: Path, events: list[ev.AnyEvent]) -> bool:
        """Remove idle checkouts to free disk space, then write `events` to `spill_path`. Return True on success."""
        self.workspace_pool.remove_idle_checkouts()
        try:
            write_spill_file(spill_path, self.context.objects, self.context.state.start_event.time, events)
        except OSError:
            return False
        return True
