"""Moves a triggered run that is still open to a newer push."""

from msgspec.structs import replace

from gitflow_zoo.core.supersession import SupersedingPush
from gitflow_zoo.core.trigger_event import PullRequestContext, TriggerEvent
from gitflow_zoo.errors import ZooError
lazy from gitflow_zoo.api import Zoo
lazy from gitflow_zoo.engine.base_updates.supersession_requests import request_supersession


def supersede_open_run(zoo: Zoo, run_id: str, base: str, event: TriggerEvent, pull: PullRequestContext | None) -> bool:
    """Record that the push of the commit `base` supersedes the event of `run_id`, which the caller must then sync.

    `base` and `pull.diff` must be in the repository of `zoo`. Return False if the run is no longer open, or was
    cancelled because it cannot move to `base`, so that the event needs a run of its own. A repeated event changes
    nothing, an older one adds at most its paths, and both return True.
    """
    if (context := zoo.run_repository.find_run(run_id, for_write=True)) is None:
        return False
    mask_text = context.secret_filter.mask_text
    push = SupersedingPush(
        commit=base,
        event=replace(event, text=mask_text(event.text)),
        pull=pull and replace(pull, title=mask_text(pull.title), body=mask_text(pull.body)),
    )
    outcome = request_supersession(context, push)
    if outcome == "cancelled":
        try:
            zoo.sync(run_id)
        except ZooError as error:
            context.listener.notice(f"Run {run_id} is cancelled, but its gates may still be shown as open. {error}")
    return outcome == "superseded"
