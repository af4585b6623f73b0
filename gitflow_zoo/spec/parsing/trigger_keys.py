"""The definitions of the keys under `triggers`."""

from gitflow_zoo.spec.parsing.cron_type import CronType, TimezoneType
from gitflow_zoo.spec.parsing.field_types import SINGLE_LINE_TYPE, ChoiceType, ListType, NumberType, PatternType
from gitflow_zoo.spec.parsing.mapping_types import KeyDefinition, ObjectType

_COMMAND_NAME_TYPE = PatternType(r"[a-z][a-z0-9_-]{0,39}", "a command's name in lower case without /zoo, such as fix")
_PATTERNS_TYPE = ListType(SINGLE_LINE_TYPE)
_PATTERN_SYNTAX = "`*` matches within a directory, `**` across directories, and a leading `!` excludes."
_PATHS_KEY = KeyDefinition(_PATTERNS_TYPE, f"A changed file must match. {_PATTERN_SYNTAX}")
_LIMIT_KEYS = {
    "from": KeyDefinition(ChoiceType(("writers", "anyone")), "Whose events count. `anyone` needs `max_runs_per_day`."),
    "max_runs_per_day": KeyDefinition(NumberType(1, is_integer=True), "The most runs that it starts in a UTC day."),
}


def _define_trigger(description: str, keys: dict[str, KeyDefinition]) -> KeyDefinition:
    """Define a trigger. If its first key is required, that is the shorthand. Otherwise the trigger may be null."""
    shorthand_key = next((name for name, key in keys.items() if key.required), None)
    section_type = ObjectType("trigger", keys | _LIMIT_KEYS, shorthand_key=shorthand_key)
    return KeyDefinition(section_type, description, nullable=shorthand_key is None)


TRIGGERS_SECTION = ObjectType(
    "trigger",
    {
        "schedule": _define_trigger(
            "Cron schedules.",
            {
                "cron": KeyDefinition(ListType(CronType()), "One or more cron schedules.", required=True),
                "timezone": KeyDefinition(TimezoneType(), "The IANA time zone of `cron`, by default UTC."),
            },
        ),
        "issue_label": _define_trigger(
            "Putting this label on an issue starts a run.",
            {"name": KeyDefinition(SINGLE_LINE_TYPE, "The label.", required=True)},
        ),
        "issue_opened": _define_trigger("A new issue starts a run.", {}),
        "push": _define_trigger(
            "A push to a branch starts a run on the pushed commit.",
            {
                "branches": KeyDefinition(_PATTERNS_TYPE, f"The pushed branch must match. {_PATTERN_SYNTAX}"),
                "paths": _PATHS_KEY,
            },
        ),
        "pull_request": _define_trigger(
            "A new pull request, or new commits on one, start a run on its head.",
            {
                "branches": KeyDefinition(_PATTERNS_TYPE, f"Its target branch must match. {_PATTERN_SYNTAX}"),
                "paths": _PATHS_KEY,
            },
        ),
        "command": _define_trigger(
            "The comment `/zoo NAME TEXT` on an issue or a pull request starts a run.",
            {"name": KeyDefinition(ListType(_COMMAND_NAME_TYPE), "One or more command names.", required=True)},
        ),
        "workflow_failed": _define_trigger(
            "A failure of one of these workflows starts a run on its commit.",
            {"name": KeyDefinition(ListType(SINGLE_LINE_TYPE), "The `name` of each workflow.", required=True)},
        ),
    },
)
