"""The template variables that are the same for all tasks of a stage: `params` and `run`."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import asdict

from gitflow_zoo.core.values import format_utc_date
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.spec.model import Stage
from gitflow_zoo.spec.params import resolve_stage_params


class LazyMapping(dict[str, Any]):
    """The members in `readers` are read on each access and are no keys, so printing the whole mapping omits them."""

    def __init__(self, fields: dict[str, Any], readers: Mapping[str, Callable[[], Any]]) -> None:
        super().__init__({name: value for name, value in fields.items() if name not in readers})
        self._readers = readers

    def __missing__(self, key: str) -> Any:
        return self._readers[key]()

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self._readers else super().get(key, default)


def build_run_variables(context: RunContext, stage: Stage | None) -> dict[str, Any]:
    """Return the variables of `stage` or, if that is None, those of the run's own spec."""
    state, start_event, trees = context.state, context.state.start_event, context.trees
    event, pull = state.trigger_event, state.pull

    def read_diff() -> str:
        return trees.read_content(pull.diff).decode() if pull and pull.diff else ""

    run = {
        "id": state.run,
        "date": format_utc_date(start_event.time),
        "event": event and asdict(event) | {"paths": list(event.paths)},
        "issue": start_event.issue,
        "pull": pull and LazyMapping(asdict(pull), {"diff": read_diff}),
    }
    return {"params": resolve_stage_params(stage, state.plan.params, run) if stage else state.plan.params, "run": run}
