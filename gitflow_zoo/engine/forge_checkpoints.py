"""Remember how far each hosted run has been synced with its forge, so that one listing can show which have activity."""

from collections.abc import Collection
from datetime import datetime

from msgspec import Struct

from gitflow_zoo.core.branch_names import get_ledger_branch
from gitflow_zoo.core.values import ForgeName
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.errors import ZooError
from gitflow_zoo.git.repository import GitRepository
from gitflow_zoo.log import DebugLogger
from gitflow_zoo.storage.cache_file import CacheFile
lazy from gitflow_zoo.forge.provider import ForgeActivity

_logger = DebugLogger(__name__)

CACHE_FILE_NAME = "forge-checkpoints.json"


class _Checkpoint(Struct, frozen=True):
    """The forge showed the state of `ledger_commit`, and had no unconsumed signal from before `synced_until`."""

    ledger_commit: str
    synced_until: datetime
    base_tip: str | None
    """The tip of the base branch that the delivery was compared with."""


class ForgeCheckpoints:
    """The checkpoints of one sync of all runs. Call `may_have_activity` for a run before its sync."""

    def __init__(self, repo: GitRepository, run_ids: Collection[str]) -> None:
        """Load the checkpoints of `run_ids`. The others are discarded."""
        self._cache_file = CacheFile(repo, CACHE_FILE_NAME, _Checkpoint)
        self._stored_checkpoints = self._cache_file.read_entries()
        self._checkpoints = {run_id: entry for run_id, entry in self._stored_checkpoints.items() if run_id in run_ids}
        self._activity_by_forge: dict[ForgeName, ForgeActivity | None] = {}

    def may_have_activity(self, context: RunContext) -> bool:
        """Return False only if the ledger, the tracking issue and the pull requests are as at the run's checkpoint."""
        activity, checkpoint = self._load_activity(context), self._checkpoints.get(context.run_id)
        links = context.state.forge_links
        # Without a tracking issue, a command can arrive on an issue that the ledger does not know.
        if not (activity and checkpoint and None in links) or checkpoint.ledger_commit != _get_ledger_commit(context):
            return True
        update_times = filter(None, (activity.update_times.get(link.number) for link in links.values()))
        return any(update_time >= checkpoint.synced_until for update_time in update_times)

    def get_compared_base_tip(self, context: RunContext) -> str | None:
        checkpoint = self._checkpoints.get(context.run_id)
        return checkpoint.base_tip if checkpoint else None

    def record_checkpoint(self, context: RunContext) -> None:
        """Record that the run has been synced, or found idle, since the forge's activity was listed."""
        if activity := self._activity_by_forge.get(context.state.start_event.forge):
            delivery = context.state.delivery
            base_tip = context.base_branch_tips.get(delivery.base_branch or "") if delivery else None
            checkpoint = _Checkpoint(_get_ledger_commit(context), activity.complete_until, base_tip)
            self._checkpoints[context.run_id] = checkpoint

    def discard_checkpoint(self, run_id: str) -> None:
        self._checkpoints.pop(run_id, None)

    def save_checkpoints(self) -> None:
        if self._checkpoints != self._stored_checkpoints:
            self._cache_file.write_entries(self._checkpoints)

    def _load_activity(self, context: RunContext) -> ForgeActivity | None:
        """Return the forge's activity since the oldest checkpoint, or None if it cannot be listed. It is cached."""
        forge = context.state.start_event.forge
        if forge not in self._activity_by_forge:
            since = min((checkpoint.synced_until for checkpoint in self._checkpoints.values()), default=None)
            try:
                self._activity_by_forge[forge] = context.forge_provider.list_activity(since or context.clock.now())
            except ZooError as error:
                _logger.debug("The activity on %s cannot be listed: %s", forge, error)
                self._activity_by_forge[forge] = None
        return self._activity_by_forge[forge]


def _get_ledger_commit(context: RunContext) -> str:
    return context.branches.tips[get_ledger_branch(context.run_id)]
