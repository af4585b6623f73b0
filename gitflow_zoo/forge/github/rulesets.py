"""The recommended GitHub rulesets, and checks of the rules that GitHub reports for a run's branches."""

from collections.abc import Iterator, Mapping
from typing import Any

from gitflow_zoo.forge.hosted.pull_request_writer import GATE_STATUS_CONTEXT

type BranchRule = Mapping[str, Any]
type RulesByBranch = Mapping[str, list[BranchRule]]
"""The active rules for each of `SAMPLE_RUN_BRANCHES`."""

SAMPLE_RUN_BRANCHES = ("ledger", "main", "result", "gate/stage", "shard/1-1")
HISTORY_RULESET: dict[str, Any] = {
    "name": "zoo history",
    "target": "branch",
    "enforcement": "active",
    "conditions": {"ref_name": {"include": ["refs/heads/zoo/*/ledger", "refs/heads/zoo/*/main"], "exclude": []}},
    # Role 5 is the repository administrator. The bypass lets administrators delete old runs.
    "bypass_actors": [{"actor_type": "RepositoryRole", "actor_id": 5, "bypass_mode": "always"}],
    "rules": [{"type": "non_fast_forward"}, {"type": "deletion"}],
}
GATE_RULESET: dict[str, Any] = {
    "name": "zoo gates",
    "target": "branch",
    "enforcement": "active",
    "conditions": {"ref_name": {"include": ["refs/heads/zoo/*/main"], "exclude": []}},
    "rules": [
        {
            "type": "required_status_checks",
            "parameters": {
                "required_status_checks": [{"context": GATE_STATUS_CONTEXT}],
                # Other tasks are accepted while a gate waits, so the gate branch is often behind main.
                "strict_required_status_checks_policy": False,
                # The branch is created at the run's base commit, on which zoo must not set a status.
                "do_not_enforce_on_create": True,
            },
        }
    ],
}
_PUSH_BLOCKING_RULE_TYPES = frozenset(
    {"creation", "update", "pull_request", "merge_queue", "workflows"}
    | {"required_status_checks", "required_signatures", "required_deployments", "required_linear_history"}
)
"""Rule types that reject the engine's pushes, except as used in `GATE_RULESET`.

A run's branches have merge commits. The GitHub Actions token cannot be added to a bypass list.
"""


def find_blocking_rule_types(branch: str, rules: list[BranchRule]) -> set[str]:
    """Return the types of the `rules` that would reject the engine's pushes to `branch`, such as `ledger`."""
    other_rules = (rule for rule in rules if branch != "main" or not requires_only_gate_status(rule))
    return {rule["type"] for rule in other_rules} & _PUSH_BLOCKING_RULE_TYPES


def is_history_protected(rules: RulesByBranch) -> bool:
    """Return True if `rules` forbid force pushes to both the ledger and the main branch of a run."""
    return all(any(rule["type"] == "non_fast_forward" for rule in rules[branch]) for branch in ("ledger", "main"))


def requires_only_gate_status(rule: BranchRule) -> bool:
    checks = rule.get("parameters", {}).get("required_status_checks", ())
    return {check["context"] for check in checks} == {GATE_STATUS_CONTEXT}


def suggest_gate_rule_fixes(rule: BranchRule) -> Iterator[str]:
    """Yield an instruction for each parameter of the status check `rule` that conflicts with `GATE_RULESET`."""
    if not rule["parameters"].get("do_not_enforce_on_create"):
        yield 'turn on "Do not require status checks on creation"'
    if rule["parameters"].get("strict_required_status_checks_policy"):
        yield 'turn off "Require branches to be up to date before merging"'
