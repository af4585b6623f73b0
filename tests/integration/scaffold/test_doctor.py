"""Tests the checks of `zoo doctor` against the fake GitHub."""

import json
import re
import shutil
from copy import deepcopy

import pytest

from gitflow_zoo.forge.github import rulesets

AGENT_SPEC = "roles: {tutor: {kind: agent}}\nstages: {ask: {role: tutor, prompt: Hello}}"


@pytest.fixture(autouse=True)
def valid_setup(project, fake_github, monkeypatch):
    """A repository that passes every check."""
    fake_github.settings.rulesets = deepcopy([rulesets.HISTORY_RULESET, rulesets.GATE_RULESET])
    project.write_file("specs/ask.yml", AGENT_SPEC)
    project.run_cli("init", "--source", "acme/zoo@v1")
    project.commit_all()
    project.run_git("push", "--quiet", "origin", "main")
    fake_github.secrets += ["ANTHROPIC_API_KEY", "ZOO_TOKEN"]
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-test")


def get_doctor_findings(project, expected_exit_code):
    """Run `zoo doctor`, and return the output lines that do not start with `ok`."""
    output = project.run_cli("doctor", expected_exit_code=expected_exit_code)
    return [line for line in output.splitlines() if not line.startswith("ok")]


def assert_single_finding(project, severity, pattern):
    [line] = get_doctor_findings(project, int(severity == "problem"))
    assert re.match(f"{severity} +{pattern}", line), line


def add_ruleset(github, branch_pattern, rule_type, **parameters):
    conditions = {"ref_name": {"include": [branch_pattern], "exclude": []}}
    rule = {"type": rule_type} | ({"parameters": parameters} if parameters else {})
    github.settings.rulesets.append({"enforcement": "active", "conditions": conditions, "rules": [rule]})


def require_checks(github, mechanism):
    if mechanism == "ruleset":
        add_ruleset(github, "~DEFAULT_BRANCH", "required_status_checks", required_status_checks=[{"context": "tests"}])
    else:
        github.settings.classic_protections["main"] = {"required_status_checks": {"contexts": ["tests"]}}


def test_valid_setup_passes_without_write_requests(project, fake_github):
    assert get_doctor_findings(project, 0) == []
    fake_github.secrets, fake_github.settings.organization_secrets = [], fake_github.secrets
    assert get_doctor_findings(project, 0) == []
    assert fake_github.write_requests == []


def test_each_problem_is_reported_with_fix(project, fake_github):
    fake_github.can_actions_open_pulls = fake_github.actions_enabled = False
    fake_github.secrets = ["ZOO_TOKEN"]
    fake_github.settings.rulesets[1]["rules"][0]["parameters"]["required_status_checks"].append({"context": "tests"})
    fake_github.alice.commit_files("main", {".github/workflows/zoo-relay.yml": None})
    project.write_file("specs/fetch.yml", AGENT_SPEC.replace("agent", "agent, capabilities: [web_fetch]"))
    expected_patterns = [
        "agents: .*no agent can fill.*In zoo.yml",
        "workflows: .*zoo-fetch.yml is missing. Run `zoo init`",
        "Actions: Allow .*/settings/actions",
        "pull requests: .*Allow GitHub Actions to create.*/settings/actions",
        "zoo-relay.yml: .*push to the default branch",
        "secrets: .*gh secret set ANTHROPIC_API_KEY --repo acme/site",
        "rulesets: required_status_checks .*/settings/rules",
    ]
    for pattern, line in zip(expected_patterns, get_doctor_findings(project, 1), strict=True):
        assert re.match(f"problem +{pattern}", line)


def test_checks_without_token_permission_are_unknown(project, fake_github, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", fake_github.mallory.token)
    fake_github.fail_requests("GET .*/rules/", 403, "Upgrade to GitHub Pro", times=2)
    finding_labels = [" ".join(line.partition(":")[0].split()) for line in get_doctor_findings(project, 1)]
    assert finding_labels == [
        "problem permissions",
        *(
            f"unknown {topic}"
            for topic in (
                "Actions",
                "Actions policies",
                "pull requests",
                "secrets",
                "deliveries",
                "default branch",
                "rulesets",
            )
        ),
    ]


def test_expired_token_is_reported_as_problem(project, fake_github):
    fake_github.expire_token("alice")
    [line] = get_doctor_findings(project, 1)
    assert "wrong or has expired" in line


def test_recommended_rulesets_pass_doctor(project, fake_github):
    fake_github.settings.rulesets = []
    fake_github.settings.rulesets = [json.loads(line.split("'")[1]) for line in get_doctor_findings(project, 0)[1::2]]
    assert len(fake_github.settings.rulesets) == 2
    assert get_doctor_findings(project, 0) == []


def test_gate_ruleset_that_blocks_runs_or_merges_is_reported_as_problem(project, fake_github):
    gate_ruleset = fake_github.settings.rulesets[1]
    rule = gate_ruleset["rules"][0]
    rule["parameters"] |= {"do_not_enforce_on_create": False, "strict_required_status_checks_policy": True}
    [line] = get_doctor_findings(project, 1)
    assert re.search('turn on "Do not require .* and turn off "Require branches', line)
    gate_ruleset["conditions"]["ref_name"]["include"] = ["refs/heads/zoo/**/*"]
    [line] = get_doctor_findings(project, 1)
    assert "required_status_checks would refuse" in line


def test_secrets_are_found_on_any_page(project, fake_github):
    fake_github.page_size = 1
    assert get_doctor_findings(project, 0) == []


def test_disabled_sweep_is_no_problem_but_disabled_engine_is(project, fake_github):
    fake_github.settings.workflow_states["zoo-sweep.yml"] = "disabled_manually"
    assert re.search("ok +zoo-sweep.yml: it is disabled until a run needs it", project.run_cli("doctor"))
    fake_github.settings.workflow_states["zoo-engine.yml"] = "disabled_manually"
    assert_single_finding(project, "problem", "zoo-engine.yml: .*gh workflow enable")


@pytest.mark.parametrize("mechanism", ["ruleset", "classic"])
def test_missing_delivery_credentials_are_problem_only_with_required_checks(project, fake_github, mechanism):
    fake_github.secrets.remove("ZOO_TOKEN")
    assert_single_finding(project, "advice", "deliveries: .*CI does not start by itself.*ZOO_TOKEN")
    require_checks(fake_github, mechanism)
    assert_single_finding(project, "problem", "deliveries: .*main requires checks.*gh secret set ZOO_TOKEN")
    fake_github.secrets += ["ZOO_APP_ID", "ZOO_APP_KEY"]
    assert get_doctor_findings(project, 0) == []


@pytest.mark.parametrize(("set_name", "missing_name"), [("ZOO_APP_ID", "ZOO_APP_KEY"), ("ZOO_APP_KEY", "ZOO_APP_ID")])
def test_incomplete_app_credentials_are_problem(project, fake_github, set_name, missing_name):
    fake_github.secrets.append(set_name)
    assert_single_finding(project, "problem", f"deliveries: .*gh secret set {missing_name}")


def test_classic_protection_shows_only_its_checks_without_admin_token(project, fake_github, monkeypatch):
    require_checks(fake_github, "classic")
    fake_github.secrets.remove("ZOO_TOKEN")
    monkeypatch.setenv("GITHUB_TOKEN", fake_github.bob.token)
    output = "\n".join(get_doctor_findings(project, 1))
    assert re.search("problem +deliveries: .*main requires checks", output)
    assert re.search("unknown +default branch: .*classic protection", output)


@pytest.mark.parametrize(
    ("rule_type", "parameters", "classic_protection", "expected_pattern"),
    [
        (
            "pull_request",
            {"required_approving_review_count": 2},
            {"required_pull_request_reviews": {"required_approving_review_count": 2}},
            "ok +default branch: .*2 approving reviews.*`deliver: merge` waits",
        ),
        (
            "pull_request",
            {"required_approving_review_count": 0, "require_code_owner_review": True},
            {"required_pull_request_reviews": {"require_code_owner_reviews": True}},
            "ok +default branch: .*code owner",
        ),
        (
            "required_status_checks",
            {"required_status_checks": [{"context": "tests"}], "strict_required_status_checks_policy": True},
            {"required_status_checks": {"contexts": ["tests"], "strict": True}},
            "ok +default branch: .*tests.*/zoo update",
        ),
        ("required_signatures", {}, {"required_signatures": {"enabled": True}}, "ok +default branch: .*GitHub signs"),
        ("required_linear_history", {}, {"required_linear_history": {"enabled": True}}, "ok +default branch: .*squash"),
        ("update", {}, {"lock_branch": {"enabled": True}}, "advice +default branch: .*`deliver: merge` cannot"),
        ("merge_queue", {}, None, "advice +default branch: .*`deliver: merge` cannot.*Merge when ready"),
        (
            "commit_message_pattern",
            {"operator": "regex", "pattern": "^(feat|fix): "},
            None,
            "advice +default branch: .*commit messages.*squash",
        ),
    ],
)
def test_default_branch_rule_is_explained(
    project, fake_github, rule_type, parameters, classic_protection, expected_pattern
):
    assert not re.search(expected_pattern, project.run_cli("doctor"))
    add_ruleset(fake_github, "~DEFAULT_BRANCH", rule_type, **parameters)
    assert re.search(expected_pattern, project.run_cli("doctor"))
    if classic_protection:
        fake_github.settings.rulesets.pop()
        fake_github.settings.classic_protections["main"] = classic_protection
        assert re.search(expected_pattern, project.run_cli("doctor"))


def test_required_signatures_need_app_outside_actions(project, fake_github):
    shutil.rmtree(project.path / ".github")
    add_ruleset(fake_github, "~DEFAULT_BRANCH", "required_signatures")
    assert re.search("advice +default branch: .*personal token.*App", project.run_cli("doctor"))


@pytest.mark.parametrize(
    ("rule_type", "parameters", "expected_severity"),
    [
        ("required_linear_history", {}, "problem"),
        ("branch_name_pattern", {"operator": "regex", "pattern": "^(feature|fix)/"}, "problem"),
        ("branch_name_pattern", {"operator": "contains", "pattern": "/gate/", "negate": True}, "problem"),
        ("branch_name_pattern", {"operator": "starts_with", "pattern": "zoo/"}, None),
        ("branch_name_pattern", {"operator": "regex", "pattern": r"^\pL+/"}, "unknown"),
        ("branch_name_pattern", {"operator": "regex", "pattern": "^[[:lower:]]+/"}, "unknown"),
        ("commit_author_email_pattern", {"operator": "ends_with", "pattern": "@acme.example"}, "problem"),
        ("committer_email_pattern", {"operator": "ends_with", "pattern": "@acme.example"}, "problem"),
        ("committer_email_pattern", {"operator": "ends_with", "pattern": "@home.example", "negate": True}, None),
        ("commit_message_pattern", {"operator": "regex", "pattern": "^(feat|fix): "}, "problem"),
        ("commit_message_pattern", {"operator": "contains", "pattern": "WIP", "negate": True}, "unknown"),
    ],
)
def test_rule_on_run_branches_is_checked_against_engine_commits(
    project, fake_github, rule_type, parameters, expected_severity
):
    add_ruleset(fake_github, "refs/heads/zoo/**/*", rule_type, **parameters)
    if expected_severity:
        assert_single_finding(project, expected_severity, rf"rulesets: .*{rule_type}.*Exclude `zoo/\*\*/\*`")
    else:
        assert get_doctor_findings(project, 0) == []


def test_classic_protection_of_existing_run_branches_is_problem(project, fake_github):
    fake_github.page_size = 2
    for branch in "zoo/r1/ledger", "zoo/r1/main", "zoo/r1/result":
        fake_github.alice.commit_files(branch, {"a.md": "A"}, start_branch="main")
    assert get_doctor_findings(project, 0) == []
    fake_github.settings.classic_protections["zoo/*/result"] = {"required_linear_history": {"enabled": True}}
    assert_single_finding(project, "problem", "branch protection: required_linear_history .*zoo/r1/result.*/branches")


def test_disabled_pull_requests_are_problem(project, fake_github):
    fake_github.settings.repository_fields["has_pull_requests"] = False
    assert_single_finding(project, "problem", "pull requests: They are turned off.*/settings")
    fake_github.settings.repository_fields = {"pull_request_creation_policy": "collaborators_only"}
    assert_single_finding(project, "unknown", "pull requests: Only collaborators.*/settings")


def test_sha_pinning_policy_requires_pinned_source(project, fake_github):
    fake_github.settings.actions_permissions["sha_pinning_required"] = True
    assert_single_finding(project, "problem", "Actions: .*acme/zoo/.github/actions/zoo@v1.*zoo init --source")
    project.run_cli("init", "--source", f"acme/zoo@{'1' * 40}")
    project.commit_all()
    project.run_git("push", "--quiet", "origin", "main")
    assert get_doctor_findings(project, 0) == []


@pytest.mark.parametrize(
    ("source", "is_github_allowed", "patterns", "expected_blocked_action"),
    [
        ("acme/zoo@v1", True, [], None),
        ("acme/zoo@v1", False, [], "actions/checkout"),
        ("acme/zoo@v1", False, ["actions/checkout@*"], None),
        ("other/zoo@v1", True, [], "other/zoo"),
        ("other/zoo@v1", True, ["other/zoo@v2"], "other/zoo"),
        ("other/zoo@v1", True, ["Other/*"], None),
        ("other/zoo@v1", True, ["other/zoo/.github/actions/zoo@v1"], None),
        ("other/zoo@v1", False, ["*", "!other/zoo@*"], "other/zoo"),
        ("https://example.com/zoo.git@v1", True, [], None),
    ],
)
def test_selected_actions_must_include_those_of_workflows(
    project, fake_github, source, is_github_allowed, patterns, expected_blocked_action
):
    project.run_cli("init", "--source", source)
    project.commit_all()
    project.run_git("push", "--quiet", "origin", "main")
    fake_github.settings.actions_permissions["allowed_actions"] = "selected"
    fake_github.settings.selected_actions |= {"github_owned_allowed": is_github_allowed, "patterns_allowed": patterns}
    if expected_blocked_action:
        assert_single_finding(project, "problem", f"Actions: .*{expected_blocked_action}.*/settings/actions")
    else:
        assert get_doctor_findings(project, 0) == []


def test_active_policy_that_blocks_workflow_event_is_problem(project, fake_github):
    rule = {"type": "restrict_action_events", "parameters": {"allowed_events": ["push", "pull_request", "schedule"]}}
    policy = {"name": "Few events", "enforcement": "evaluate", "rules": [rule]}
    fake_github.settings.actions_policies.append(policy)
    assert get_doctor_findings(project, 0) == []
    policy["enforcement"] = "active"
    assert_single_finding(
        project, "problem", 'Actions policies: "Few events" blocks issue_comment, .*workflow_dispatch'
    )
    policy["conditions"] = {"workflow_path": {"include": ["~ALL"], "exclude": [".github/workflows/zoo-*.yml"]}}
    assert get_doctor_findings(project, 0) == []
    policy["conditions"] = {"workflow_path": {"include": [".github/workflows/zoo-engine.yml"], "exclude": []}}
    assert_single_finding(project, "problem", "Actions policies: .* blocks workflow_dispatch in zoo-engine.yml")


def test_policy_that_restricts_actors_is_unknown(project, fake_github):
    rule = {"type": "restrict_actions_actors", "parameters": {"allowed_actors": [{"id": 5, "type": "Team"}]}}
    fake_github.settings.actions_policies.append({"name": "Staff", "enforcement": "active", "rules": [rule]})
    assert_single_finding(project, "unknown", r"Actions policies: .*github-actions\[bot\]")


@pytest.mark.parametrize("text", ["on: [", "- a list", "on: push\njobs: 3", "on: [[a]]\njobs: {a: {steps: [3]}}"])
def test_malformed_workflow_on_github_causes_no_traceback(project, fake_github, text):
    fake_github.settings.actions_permissions["allowed_actions"] = "selected"
    fake_github.settings.selected_actions["github_owned_allowed"] = True
    fake_github.alice.commit_files("main", {".github/workflows/zoo-ask.yml": text})
    assert_single_finding(project, "unknown", "Actions: .*zoo-ask.yml")


def test_team_without_second_token_is_problem(project, fake_github):
    project.write_file("specs/ask.yml", AGENT_SPEC.replace("roles: {", "roles: {r: {kind: human, members: ['@a/b']}, "))
    fake_github.secrets.remove("ZOO_TOKEN")
    assert_single_finding(project, "problem", "deliveries: .*name a team is refused.*ZOO_TOKEN")
