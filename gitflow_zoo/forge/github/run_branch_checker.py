"""The checks of `zoo doctor` on the rules that cover a run's branches."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from gitflow_zoo.core.branch_names import extract_run_id, get_run_branch_prefix
from gitflow_zoo.forge.github import branch_rules, rulesets
from gitflow_zoo.forge.github.settings_reader import SettingsReader
from gitflow_zoo.forge.provider import DoctorFinding

_SAMPLE_BRANCH_PREFIX = get_run_branch_prefix("run")


class RunBranchChecker:
    def __init__(self, reader: SettingsReader, uses_actions: bool) -> None:
        self._reader, self._uses_actions = reader, uses_actions
        self._rules_url = f"{reader.settings_url}/rules"
        self._exclusion_fix = f"Exclude `zoo/**/*` from that ruleset at {self._rules_url}"

    def run_checks(self) -> Iterator[DoctorFinding]:
        yield from self._check_rulesets()
        yield from self._check_classic_protection()

    def _check_rulesets(self) -> Iterator[DoctorFinding]:
        rules = {}
        for branch in rulesets.SAMPLE_RUN_BRANCHES:
            if (active_rules := branch_rules.fetch_ruleset_rules(self._reader, _SAMPLE_BRANCH_PREFIX + branch)) is None:
                message = f"The token or the GitHub plan cannot read them. See {self._rules_url}"
                yield DoctorFinding("unknown", "rulesets", message)
                return
            rules[branch] = active_rules
        metadata_results = [
            (rule["type"], branch_rules.accepts_engine_metadata(rule, _SAMPLE_BRANCH_PREFIX + branch))
            for branch in rules
            for rule in rules[branch]
            if rule["type"] in branch_rules.METADATA_RULE_TYPES
        ]
        blocking_types = {rule_type for rule_type, is_accepted in metadata_results if is_accepted is False}
        blocking_types.update(*(rulesets.find_blocking_rule_types(branch, rules[branch]) for branch in rules))
        if blocking_types:
            yield self._report_blocking_rules("rulesets", blocking_types, "a run's branches", self._exclusion_fix)
            return
        if uncertain_types := sorted({rule_type for rule_type, is_accepted in metadata_results if is_accepted is None}):
            message = f"zoo's pushes may not pass {', '.join(uncertain_types)}. {self._exclusion_fix}"
            yield DoctorFinding("unknown", "rulesets", message)
        yield from self._check_recommended_rulesets(rules)

    def _check_recommended_rulesets(self, rules: rulesets.RulesByBranch) -> Iterator[DoctorFinding]:
        if rulesets.is_history_protected(rules):
            yield DoctorFinding("ok", "rulesets", "a run's history cannot be rewritten by force")
        else:
            yield self._recommend_ruleset(
                "Anyone who can push can rewrite a run's history. To forbid that", rulesets.HISTORY_RULESET
            )
        gate_rules = [rule for rule in rules["main"] if rulesets.requires_only_gate_status(rule)]
        if not gate_rules:
            yield self._recommend_ruleset(
                "A gate's merge button works before the gate is met. To block it", rulesets.GATE_RULESET
            )
        elif fixes := [fix for rule in gate_rules for fix in rulesets.suggest_gate_rule_fixes(rule)]:
            message = f"In the rule that requires zoo/gate, {' and '.join(fixes)}: {self._rules_url}"
            yield DoctorFinding("problem", "rulesets", message)
        else:
            yield DoctorFinding("ok", "rulesets", "a gate's merge button is blocked until the gate is met")

    def _check_classic_protection(self) -> Iterator[DoctorFinding]:
        """Check one existing branch of each kind. The REST API shows classic protection only for existing branches."""
        url = f"{self._reader.settings_url}/branches"
        if (branches := self._reader.fetch_list("branches", protected="true")) is None:
            yield DoctorFinding("unknown", "branch protection", f"The token cannot list branches. See {url}")
            return
        branches_by_kind = {
            branch["name"].split("/")[2]: branch
            for branch in branches
            if extract_run_id(f"refs/heads/{branch['name']}") and branch_rules.has_classic_protection(branch)
        }
        fix = f"Narrow the pattern of that rule at {url}"
        for kind, branch in branches_by_kind.items():
            rules, is_complete = branch_rules.fetch_classic_rules(self._reader, branch)
            if blocking_types := rulesets.find_blocking_rule_types(kind, rules):
                yield self._report_blocking_rules("branch protection", blocking_types, branch["name"], fix)
                return
            if not is_complete:
                message = f"Only an administrator can see whether that of {branch['name']} refuses zoo's pushes: {url}"
                yield DoctorFinding("unknown", "branch protection", message)
                return

    def _report_blocking_rules(self, topic: str, rule_types: set[str], target: str, fix: str) -> DoctorFinding:
        summary = f"{', '.join(sorted(rule_types))} would refuse zoo's pushes to {target}"
        if self._uses_actions:
            return DoctorFinding("problem", topic, f"{summary}. {fix}")
        return DoctorFinding("advice", topic, f"{summary}, unless its token may bypass that. {fix}")

    def _recommend_ruleset(self, advice: str, ruleset: Mapping[str, Any]) -> DoctorFinding:
        ruleset_json = json.dumps(ruleset, separators=(",", ":"))
        fix = f"echo '{ruleset_json}' | gh api repos/{self._reader.repository_name}/rulesets --input -"
        return DoctorFinding("advice", "rulesets", f"{advice}:\n{fix}")
