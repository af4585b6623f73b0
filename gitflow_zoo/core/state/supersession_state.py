"""The part of a run's state that concerns the pushes that supersede its event."""

from msgspec import Struct

from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.supersession import SupersedingPush


class SupersessionState(Struct, kw_only=True):
    pending_push: SupersedingPush | None = None
    """The latest push that the run has not moved to yet."""
    applied_pushes: list[SupersedingPush] = []
    approved_task_ids: set[str] = set()
    """The tasks that were approved before a push, and have neither been accepted nor gone to their gate since."""

    def can_keep_approval(self, task: Task) -> bool:
        """Return True if `task` was redone after a push, and has the outputs that were approved before it."""
        return task.id in self.approved_task_ids and task.outputs == task.accepted_outputs and not task.requires_review
