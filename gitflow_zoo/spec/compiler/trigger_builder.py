"""Compilation of a spec's `triggers`."""

from gitflow_zoo.spec.compiler.declarations import SpecDeclarations
from gitflow_zoo.spec.diagnostics import DiagnosticReport, quote_value
from gitflow_zoo.spec.parsing.mapping_types import ParsedSection
from gitflow_zoo.spec.triggers import TriggerRule, Triggers

BUILTIN_COMMAND_NAMES = frozenset(
    ("approve", "reject", "deny", "answer", "continue", "rerun", "update", "resolve", "cancel", "sync", "help")
)


def build_triggers(declarations: SpecDeclarations) -> Triggers:
    sections, report = declarations.root_section.get("triggers", {}), declarations.report
    rules = {
        trigger_type: TriggerRule() if section is None else _build_rule(section, report)
        for trigger_type, section in sections.items()
    }
    for name in sorted(BUILTIN_COMMAND_NAMES.intersection(rules["command"].names)) if "command" in rules else ():
        report.add_error(
            sections["command"].locate_value("name"), f"/zoo {name} is a built-in command; choose another name"
        )
    schedule = sections.get("schedule", {})
    if not schedule.get("cron"):
        rules.pop("schedule", None)
    return Triggers(schedule=schedule.get("cron", ()), timezone=schedule.get("timezone"), rules=rules)


def _build_rule(section: ParsedSection, report: DiagnosticReport) -> TriggerRule:
    allows_outsiders, names = section.get("from") == "anyone", section.get("name", ())
    if allows_outsiders and "max_runs_per_day" not in section and not section.has_errors:
        report.add_error(
            section.locate_value("from"), "`from: anyone` lets outsiders spend your budget; add `max_runs_per_day`"
        )
    for key in ("name", "branches", "paths"):
        if section.get(key) == ():
            report.add_error(section.locate_value(key), "this list is empty; add a value")
    for key in ("branches", "paths"):
        _check_patterns(section, key, report)
    return TriggerRule(
        allows_outsiders=allows_outsiders,
        names=(names,) if isinstance(names, str) else names,
        **section.select_keys("max_runs_per_day", "branches", "paths"),
    )


def _check_patterns(section: ParsedSection, key: str, report: DiagnosticReport) -> None:
    patterns, location = section.get(key, ()), section.locate_value(key)
    if patterns and all(pattern.startswith("!") for pattern in patterns):
        report.add_error(location, f"`{key}` only excludes, so nothing matches; put '**' first")
    for pattern in patterns:
        if pattern.removeprefix("!").startswith(("/", "./")) or pattern.endswith(("/", "!")):
            report.add_error(location, f"{quote_value(pattern)} matches nothing; write a pattern such as 'docs/**'")
