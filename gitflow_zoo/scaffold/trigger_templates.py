"""Rendering of a spec's triggers as the events of its workflow, and as the condition of its job.

The condition only avoids billing a job for an event that cannot start a run. The job checks everything again.
"""

import json
import re
from collections.abc import Iterable

from gitflow_zoo.errors import Refused
from gitflow_zoo.forge.hosted.event_payloads import ENGINE_MARKER_PREFIX, FAILED_CONCLUSIONS
from gitflow_zoo.spec.model import Workflow
from gitflow_zoo.spec.triggers import TriggerRule, TriggerType

_OUTSIDER_ASSOCIATIONS = ("NONE", "FIRST_TIMER", "FIRST_TIME_CONTRIBUTOR", "MANNEQUIN")
"""`CONTRIBUTOR` is omitted, because GitHub may report it for a writer whose membership is private."""
_EVENT_NAMES_BY_TRIGGER: dict[TriggerType, str] = {
    "schedule": "schedule",
    "issue_label": "issues",
    "issue_opened": "issues",
    "command": "issue_comment",
    "push": "push",
    "pull_request": "pull_request",
    "workflow_failed": "workflow_run",
}


def is_safe_literal(text: str) -> bool:
    """Return True if `text` is one non-empty printable line that GitHub Actions will not evaluate as an expression."""
    return bool(text) and text.isprintable() and "${{" not in text


def render_trigger_events(workflow: Workflow) -> list[str]:
    """Return the lines under `on`."""
    triggers, rules = workflow.triggers, workflow.triggers.rules
    for trigger_type, rule in rules.items():
        for text in (*rule.names, *rule.branches, *rule.paths):
            if not is_safe_literal(text):
                raise Refused(f"A workflow cannot name {text!r}. Change `{trigger_type}` in {workflow.id}.")
    lines = []
    if triggers.schedule:
        timezone = {"timezone": triggers.timezone} if triggers.timezone else {}
        lines.append(f"schedule: {json.dumps([{'cron': cron} | timezone for cron in triggers.schedule])}")
    if issue_actions := ["opened"] * ("issue_opened" in rules) + ["labeled"] * ("issue_label" in rules):
        lines.append(f"issues: {{types: [{', '.join(issue_actions)}]}}")
    if "command" in rules:
        lines.append("issue_comment: {types: [created]} # zizmor: ignore[dangerous-triggers] the job checks its author")
    if push_rule := rules.get("push"):
        branches = (*(push_rule.branches or ("**",)), "!zoo/**")
        lines.append(f"push: {_render_filters(branches=branches, paths=push_rule.paths)}")
    if pull_rule := rules.get("pull_request"):
        # Closing cancels a waiting run, which is worth a job only if the spec has something to wait for.
        can_wait = any(stage.gate or stage.kind == "human" for stage in workflow.stages.values())
        actions = ("opened", "reopened", "synchronize", *["closed"] * can_wait)
        filters = _render_filters(types=actions, branches=pull_rule.branches, paths=pull_rule.paths)
        lines.append(f"pull_request: {filters}")
    if failure_rule := rules.get("workflow_failed"):
        filters = _render_filters(types=("completed",), workflows=failure_rule.names)
        lines.append(f"workflow_run: {filters} # zizmor: ignore[dangerous-triggers] forks are skipped")
    return lines


def render_job_condition(workflow: Workflow) -> list[str]:
    """Return the lines of the job's `if`, or none if every event of the workflow needs the job."""
    rules = workflow.triggers.rules
    if rules.keys() <= {"schedule"}:
        return []
    alternatives = ["github.event_name == 'workflow_dispatch'"]
    for trigger_type, rule in rules.items():
        terms = [f"github.event_name == '{_EVENT_NAMES_BY_TRIGGER[trigger_type]}'", *_list_terms(trigger_type, rule)]
        alternatives.append("(" + " &&\n  ".join(terms) + ")")
    return " ||\n".join(alternatives).split("\n")


def _list_terms(trigger_type: TriggerType, rule: TriggerRule) -> list[str]:
    match trigger_type:
        case "schedule":
            return []
        case "issue_label":
            return [f"github.event.label.name == {_quote_literal(rule.names[0])}"]
        case "issue_opened":
            return ["github.event.action == 'opened'", *_list_author_terms("issue", rule)]
        case "command":
            tests = (f"contains(github.event.comment.body, '/zoo {name}')" for name in rule.names)
            return [f"({' || '.join(tests)})", *_list_author_terms("comment", rule)]
        case "push":
            return ["!github.event.deleted"]
        case "pull_request":
            # An outsider can open, close and reopen only their own pull request, and cannot push to it.
            writer_terms = [
                "(github.event.sender.type != 'Bot' || github.event.action == 'closed')",
                "(github.event.sender.id != github.event.pull_request.user.id || github.event.action == 'synchronize'"
                f" ||\n    {_render_possible_writer_test('pull_request')})",
            ]
            return [
                "github.event.pull_request.head.repo.full_name == github.repository",
                "!startsWith(github.event.pull_request.head.ref, 'zoo/')",
                *([] if rule.allows_outsiders else writer_terms),
            ]
        case "workflow_failed":
            return [
                _render_membership_test("github.event.workflow_run.conclusion", FAILED_CONCLUSIONS),
                "github.event.workflow_run.head_repository.full_name == github.repository",
                "!startsWith(github.event.workflow_run.head_branch, 'zoo/')",
                "!startsWith(github.event.workflow_run.path, '.github/workflows/zoo-')",
            ]


def _list_author_terms(content_name: str, rule: TriggerRule) -> list[str]:
    terms = [f"!contains(github.event.{content_name}.body, '{ENGINE_MARKER_PREFIX}')"]
    if not rule.allows_outsiders:
        terms += ["github.event.sender.type != 'Bot'", f"({_render_possible_writer_test(content_name)})"]
    return terms


def _render_possible_writer_test(content_name: str) -> str:
    is_outsider = _render_membership_test(f"github.event.{content_name}.author_association", _OUTSIDER_ASSOCIATIONS)
    return f"github.event.repository.private || !{is_outsider}"


def _render_membership_test(expression: str, values: Iterable[str]) -> str:
    return f"contains(fromJSON('{json.dumps(list(values))}'), {expression})"


def _render_filters(**patterns_by_key: tuple[str, ...]) -> str:
    """Return a flow mapping of the non-empty filters, escaping the characters that only GitHub treats as special."""
    filters = {
        key: [re.sub(r"[?+\[\]\\]", r"\\\g<0>", pattern) for pattern in patterns]
        for key, patterns in patterns_by_key.items()
        if patterns
    }
    return json.dumps(filters, ensure_ascii=False)


def _quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
