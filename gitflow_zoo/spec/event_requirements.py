"""Whether a workflow needs an event, an issue or a pull request, and whether its triggers supply them."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from gitflow_zoo.spec.model import Stage, Workflow
from gitflow_zoo.spec.templates.none_guards import OPTIONAL_RUN_FIELDS, NoneGuardAnalyzer
from gitflow_zoo.spec.triggers import TriggerType

_SUBJECTS_BY_TRIGGER: dict[TriggerType, tuple[str, ...]] = {
    "issue_label": ("issue",),
    "issue_opened": ("issue",),
    "pull_request": ("pull",),
    "command": ("issue", "pull"),
    "workflow_failed": ("pull",),
}
"""The fields of `run` of which an event can supply one, besides `event`."""
_FIELD_NOUNS = {"event": "an event", "issue": "an issue", "pull": "a pull request"}
_SUBJECTS_BY_POST_TYPE = {"comment": ("issue", "pull"), "labels": ("issue", "pull"), "review": ("pull",)}


class UnmetRequirement(NamedTuple):
    fields: tuple[str, ...]
    """The fields of `run` of which one would meet it."""
    cause: str

    def __str__(self) -> str:
        return f"needs {' or '.join(_FIELD_NOUNS[field] for field in self.fields)}, because {self.cause}"


def find_unmet_requirement(
    workflow: Workflow, supplied_fields: Collection[str], is_local: bool = False
) -> UnmetRequirement | None:
    """Return why a run of `workflow` would fail if `run` had only `supplied_fields` of its optional ones.

    A run that `is_local` only prints its posts, which therefore need no target.
    """
    if workflow.deliver == "push" and "pull" not in supplied_fields:
        return UnmetRequirement(("pull",), "it has `deliver: push`")
    analyzer = NoneGuardAnalyzer({*OPTIONAL_RUN_FIELDS}.difference(supplied_fields))
    skipped_stages: set[str] = set()
    for name, stage in workflow.stages.items():
        if stage.dependencies and skipped_stages.issuperset(stage.dependencies):
            skipped_stages.add(name)
            continue
        is_skipped = analyzer.is_guard(stage.when)
        for source, is_template in _iter_evaluated_sources(workflow, stage, is_skipped):
            if field := analyzer.find_unguarded_field(source, is_template):
                return UnmetRequirement((field,), f"the stage {name} reads `run.{field}` with no guard")
        subjects = (
            _SUBJECTS_BY_POST_TYPE.get(stage.post.type, ())
            if stage.post and not (stage.post.target or is_local)
            else ()
        )
        if is_skipped:
            skipped_stages.add(name)
        elif stage.post and subjects and not any(subject in supplied_fields for subject in subjects):
            return UnmetRequirement(subjects, f"the stage {name} has `post: {stage.post.type}`")
    return None


def describe_unusable_triggers(workflow: Workflow) -> Iterator[str]:
    """Yield a message for each trigger of `workflow` whose events can never start a run."""
    for trigger_type in workflow.triggers.rules:
        subjects = _SUBJECTS_BY_TRIGGER.get(trigger_type, ("event",))
        requirements = [find_unmet_requirement(workflow, {"event", subject}) for subject in subjects]
        if all(requirements):
            yield (
                f"The spec {requirements[0]}, and the trigger `{trigger_type}` does not supply that. "
                "Remove the trigger, or add a guard such as `when: run.pull is not none`."
            )


def list_form_subjects(workflow: Workflow) -> list[str]:
    """Return those of `issue` and `pull` that a trigger supplies, or that a run started by hand may need."""
    subjects = {subject for name in workflow.triggers.rules for subject in _SUBJECTS_BY_TRIGGER.get(name, ())}
    if find_unmet_requirement(workflow, ()):
        sufficient = {name for name in ("issue", "pull") if not find_unmet_requirement(workflow, ("event", name))}
        subjects |= sufficient or {"issue", "pull"}
    return sorted(subjects)


def _iter_evaluated_sources(workflow: Workflow, stage: Stage, is_skipped: bool) -> Iterator[tuple[str | None, bool]]:
    """Yield each template or expression that a task of `stage` evaluates, and whether it is a template."""
    # `when` may read params, so `with` is evaluated first.
    yield from ((template, True) for scope in stage.param_scopes for template in scope.arguments.values())
    yield stage.when, False
    if stage.when_per_item or not is_skipped:
        group_by = workflow.gates[stage.gate].group_by if stage.gate else None
        lists = stage.foreach_dimensions.values() or [stage.foreach]
        yield from ((expression, False) for expression in (*lists, stage.key, group_by))
    if not is_skipped:
        yield stage.prompt, True
        yield stage.post.target if stage.post else None, False
        yield stage.loop.until if stage.loop else None, False
        yield workflow.gates[stage.gate].when if stage.gate else None, False
        for name in (*stage.inputs, *stage.outputs):
            yield from ((path, True) for path in workflow.artifacts[name].paths)
