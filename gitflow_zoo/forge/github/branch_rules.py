"""Reads the rules of a branch. Classic branch protection is converted to the equivalent rules of a ruleset."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from gitflow_zoo.forge.github.rulesets import BranchRule
from gitflow_zoo.forge.github.settings_reader import SettingsReader
from gitflow_zoo.git.repository import ENGINE_EMAIL

_RULE_TYPES_BY_CLASSIC_SETTING = {
    "required_signatures": "required_signatures",
    "required_linear_history": "required_linear_history",
    "block_creations": "creation",
    "lock_branch": "update",
}
_SAMPLE_VALUES_BY_COMMIT_RULE_TYPE = {
    "commit_author_email_pattern": (ENGINE_EMAIL,),
    "committer_email_pattern": (ENGINE_EMAIL,),
    "commit_message_pattern": ("run started", "draft: round 1", "Approve draft"),
}
METADATA_RULE_TYPES = frozenset({"branch_name_pattern", *_SAMPLE_VALUES_BY_COMMIT_RULE_TYPE})


def fetch_ruleset_rules(reader: SettingsReader, branch: str) -> list[BranchRule] | None:
    """Return the active rules for `branch`, which need not exist, or None if the token cannot read them."""
    return reader.fetch_list(f"rules/branches/{quote(branch)}")


def fetch_classic_rules(reader: SettingsReader, branch: Mapping[str, Any]) -> tuple[list[BranchRule], bool]:
    """Return the classic protection of the branch in the API response `branch`, and whether that is all of it.

    Only an administrator can read more than the required checks.
    """
    if not has_classic_protection(branch):
        return [], True
    protection = reader.fetch_value(f"branches/{quote(branch['name'])}/protection")
    is_complete = protection is not None
    return list(_convert_classic_protection(protection if is_complete else branch.get("protection", {}))), is_complete


def has_classic_protection(branch: Mapping[str, Any]) -> bool:
    # `protected` is also true for a branch that only a ruleset covers.
    return bool(branch.get("protection", {}).get("enabled", branch["protected"]))


def accepts_engine_metadata(rule: BranchRule, branch: str) -> bool | None:
    """Return whether the engine's commits on `branch` pass `rule`, one of `METADATA_RULE_TYPES`, or None if unknown."""
    parameters = rule.get("parameters", {})
    values = _SAMPLE_VALUES_BY_COMMIT_RULE_TYPE.get(rule["type"], (branch,))
    matches = [_matches_pattern(parameters.get("operator"), parameters.get("pattern", ""), value) for value in values]
    if None in matches:
        return None
    if bool(parameters.get("negate")) in matches:
        return False
    # Real messages also contain the names of tasks, and the ledger's events.
    return None if rule["type"] == "commit_message_pattern" else True


def _matches_pattern(operator: str | None, pattern: str, value: str) -> bool | None:
    match operator:
        case "starts_with":
            return value.startswith(pattern)
        case "ends_with":
            return value.endswith(pattern)
        case "contains":
            return pattern in value
        # GitHub uses RE2. Python would read its POSIX classes differently, and rejects its other extensions.
        case "regex" if "[:" not in pattern:
            try:
                return re.search(pattern, value) is not None
            except re.PatternError:
                return None
    return None


def _convert_classic_protection(protection: Mapping[str, Any]) -> Iterator[BranchRule]:
    status_checks = protection.get("required_status_checks") or {}
    if contexts := status_checks.get("contexts"):
        parameters = {
            "required_status_checks": [{"context": context} for context in contexts],
            "strict_required_status_checks_policy": status_checks.get("strict"),
        }
        yield {"type": "required_status_checks", "parameters": parameters}
    if (reviews := protection.get("required_pull_request_reviews")) is not None:
        parameters = {
            "required_approving_review_count": reviews.get("required_approving_review_count", 0),
            "require_code_owner_review": reviews.get("require_code_owner_reviews"),
        }
        yield {"type": "pull_request", "parameters": parameters}
    if protection.get("restrictions") is not None:
        yield {"type": "update"}
    for setting, rule_type in _RULE_TYPES_BY_CLASSIC_SETTING.items():
        if protection.get(setting, {}).get("enabled"):
            yield {"type": rule_type}
