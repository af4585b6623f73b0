"""The checks of `zoo doctor` on the default branch: what its rules mean for deliveries and `deliver: merge`."""

from collections.abc import Iterator
from urllib.parse import quote

from gitflow_zoo.forge.github import branch_rules
from gitflow_zoo.forge.github.rulesets import BranchRule
from gitflow_zoo.forge.github.settings_reader import SettingsReader
from gitflow_zoo.forge.provider import DoctorFinding

_TOPIC = "default branch"
_SUBJECTS_BY_METADATA_RULE_TYPE = {
    "commit_message_pattern": "commit messages",
    "commit_author_email_pattern": "authors' email addresses",
    "committer_email_pattern": "committers' email addresses",
}


class DefaultBranchChecker:
    """Creating one reads the rulesets and the classic protection of `branch`."""

    def __init__(self, reader: SettingsReader, branch: str) -> None:
        self.branch, self._settings_url = branch, reader.settings_url
        ruleset_rules = branch_rules.fetch_ruleset_rules(reader, branch)
        response = reader.fetch_value(f"branches/{quote(branch)}")
        classic_rules, self._can_read_classic = (
            branch_rules.fetch_classic_rules(reader, response) if response else ([], False)
        )
        self._can_read_rulesets = ruleset_rules is not None
        self._rules = [*(ruleset_rules or ()), *classic_rules]

    @property
    def requires_checks(self) -> bool:
        """Whether a readable rule requires a result that the repository's workflows must produce."""
        return bool(self._list_required_contexts() or self._select_rules("workflows", "code_scanning"))

    def run_checks(self, uses_actions: bool) -> Iterator[DoctorFinding]:
        if not self._can_read_rulesets:
            message = f"The token or the GitHub plan cannot read its rulesets. See {self._settings_url}/rules"
            yield DoctorFinding("unknown", _TOPIC, message)
        if not self._can_read_classic:
            message = f"Only an administrator can read all of its classic protection. See {self._settings_url}/branches"
            yield DoctorFinding("unknown", _TOPIC, message)
        findings = [*self._check_requirements(), *self._check_commit_rules(uses_actions), *self._check_merge_rules()]
        yield from findings
        if not findings and self._can_read_rulesets and self._can_read_classic:
            yield DoctorFinding("ok", _TOPIC, f"{self.branch} requires no checks and no reviews of a delivery")

    def _check_requirements(self) -> Iterator[DoctorFinding]:
        if self.requires_checks:
            names = ", ".join(self._list_required_contexts()) or "its required workflows and code scans"
            message = f"{self.branch} requires checks ({names}), and `deliver: merge` waits for them"
            if any(self._list_parameter_values("required_status_checks", "strict_required_status_checks_policy")):
                message += ". A delivery must also be up to date: comment `/zoo update` on one that is behind"
            yield DoctorFinding("ok", _TOPIC, message)
        review_count = max(self._list_parameter_values("pull_request", "required_approving_review_count"), default=0)
        reviews = [f"{review_count} approving review{'s' * (review_count > 1)}"] if review_count else []
        if any(self._list_parameter_values("pull_request", "require_code_owner_review")):
            reviews.append("a code owner's review")
        if reviews:
            message = f"a delivery needs {' and '.join(reviews)} besides its gates, and `deliver: merge` waits for that"
            yield DoctorFinding("ok", _TOPIC, message)

    def _check_commit_rules(self, uses_actions: bool) -> Iterator[DoctorFinding]:
        if self._select_rules("required_signatures"):
            if uses_actions:
                message = f"{self.branch} requires signed commits, and GitHub signs a result that Actions delivers"
                yield DoctorFinding("ok", _TOPIC, message)
            else:
                message = (
                    f"{self.branch} requires signed commits, and a result that a personal token delivers is unsigned. "
                    "Its author can squash it. Otherwise run zoo in Actions or as a GitHub App."
                )
                yield DoctorFinding("advice", _TOPIC, message)
        if self._select_rules("required_linear_history"):
            yield DoctorFinding("ok", _TOPIC, f"{self.branch} has linear history: squash or rebase a delivery")
        for rule_type, subject in _SUBJECTS_BY_METADATA_RULE_TYPE.items():
            rules = self._select_rules(rule_type)
            if not all(branch_rules.accepts_engine_metadata(rule, self.branch) for rule in rules):
                message = (
                    f"{self.branch} restricts {subject}, which may refuse a delivery's commits and `deliver: merge`. "
                    f"Merge by squash, which checks only one commit, or change the rule at {self._settings_url}/rules"
                )
                yield DoctorFinding("advice", _TOPIC, message)

    def _check_merge_rules(self) -> Iterator[DoctorFinding]:
        if self._select_rules("merge_queue"):
            message = (
                f"{self.branch} has a merge queue, to which `deliver: merge` cannot add a delivery. "
                'Select "Merge when ready" on its pull request.'
            )
            yield DoctorFinding("advice", _TOPIC, message)
        if self._select_rules("update"):
            message = (
                f"{self.branch} is locked or restricts who may update it, so `deliver: merge` cannot merge. "
                "Have a person who may update it merge each delivery."
            )
            yield DoctorFinding("advice", _TOPIC, message)

    def _select_rules(self, *rule_types: str) -> list[BranchRule]:
        return [rule for rule in self._rules if rule["type"] in rule_types]

    def _list_parameter_values(self, rule_type: str, name: str) -> list[int]:
        return [rule.get("parameters", {}).get(name) or 0 for rule in self._select_rules(rule_type)]

    def _list_required_contexts(self) -> list[str]:
        rules = self._select_rules("required_status_checks")
        checks = (check for rule in rules for check in rule.get("parameters", {}).get("required_status_checks", ()))
        return sorted({check["context"] for check in checks})
