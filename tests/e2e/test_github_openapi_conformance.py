"""Validates the forge's requests and `FakeGitHub`'s responses against GitHub's OpenAPI description."""

import copy
import json
import os
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import msgspec
import pytest
from openapi_schema_validator import OAS30Validator, oas30_format_checker

from gitflow_zoo.errors import ZooError
from gitflow_zoo.forge.github import rulesets
from gitflow_zoo.forge.github.app_auth import AppTokenSource
from gitflow_zoo.forge.github.connection import resolve_repository_address
from gitflow_zoo.forge.hosted.models import Issue, IssueComment, LineComment, PullRequest, PullRequestReview
from gitflow_zoo.forge.reading import models as reading_models
from tests.e2e.github_smoke_check import GitHubReviewer
from tests.fakes.github import FakeGitHub, install_app, routes
from tests.fakes.github.log_storage import LogStorage
from tests.fakes.github.read_routes import add_workflow_run
from tests.support.forge_tools import ForgeToolDriver
from tests.support.gated_specs import GATE_BRANCH, build_gated_spec, build_line_comment
from tests.support.hosted_project import HostedProject


@pytest.fixture(scope="module")
def openapi():
    return json.loads(Path(os.environ["GITHUB_OPENAPI"]).read_bytes())


@pytest.fixture(scope="module")
def recorded_requests(tmp_path_factory):
    """The requests that `FakeGitHub` records in a scenario that exercises every route."""
    home = tmp_path_factory.mktemp("openapi")
    with FakeGitHub(home / "github") as github:
        hosted_project = HostedProject(home, github)
        # The description has no 404 for a missing workflow.
        github.alice.commit_files("main", {".github/workflows/zoo-sweep.yml": "on: schedule\njobs: {}"})
        hosted_project.run_spec(build_gated_spec(members=["alice", "bob"], quorum=2))
        pull = github.get_pull(GATE_BRANCH)
        line_comments = [build_line_comment(2, "Two.", start_line=1), build_line_comment(None, "All.")]
        github.bob.request_changes(pull, "More.", line_comments)
        hosted_project.sync_run()
        hosted_project.send_command("reject", by="bob")
        github.carol.close(pull)
        hosted_project.sync_run()
        hosted_project.send_command("approve", by="bob")
        reviewer = GitHubReviewer(resolve_repository_address(None, github.build_environ()), github.alice.token)
        open_pull = reviewer.find_open_pull_request(github.pulls[-1].branch)
        reviewer.submit_review(open_pull, "COMMENT", build_line_comment(1, "")["path"])
        reviewer.merge_pull_request(reviewer.find_open_pull_request(github.pulls[-1].branch))
        assert (hosted_project.sync_run().status, hosted_project.verify_run()) == ("completed", [])
        with hosted_project.open_zoo("alice") as zoo:
            record_settings_requests(github, zoo.forge_provider)
            github.organization.teams["docs"] = ["bob"]
            zoo.forge_provider.list_team_members(github.owner, "docs")
            duplicate_pull = {"title": "Duplicate", "head": github.pulls[-1].branch, "base": "main"}
            with pytest.raises(ZooError, match="already exists"):
                zoo.forge_provider.client.post("pulls", duplicate_pull)
            record_merge_requests(github, zoo.forge_provider.client)
            record_app_requests(github, zoo.forge_provider)
            record_read_requests(github, ForgeToolDriver(zoo.forge_provider))
        return github.requests


def record_app_requests(github, provider):
    """Get an App's token, create a commit through the API, and read the events of a merged pull request."""
    AppTokenSource(provider.client.address, install_app(github))()
    head = github.branch_heads["main"]
    provider.create_signed_commit(github.repository.get_tree(head), [head], "Empty")
    provider.client.list_items(f"issues/{next(pull.number for pull in github.pulls if pull.merged_by)}/events")


def record_read_requests(github, tools):
    """Call each tool of `forge_read`, with every filter."""
    pull, dates = github.pulls[-1], {"since": "2020-01-01", "until": "2999-01-01"}
    github.records.labels.append({"name": "bug", "description": None})
    release = {"tag_name": "v1", "name": None, "html_url": github.web_url, "draft": False, "prerelease": False}
    github.records.releases.append(release | {"published_at": "2027-01-01T00:00:00Z", "body": "Notes."})
    with LogStorage(b"Failed.") as storage:
        run_id, job_ids = add_workflow_run(github, pull.head, {"test": {"Run": "failure"}}, log_url=storage.url)
        tools.get_text("read_job_log", job_id=job_ids["test"])
    tools.get_text("read_workflow_run", run_id=run_id)
    for workflow in (None, "tests.yml"):
        filters = {"workflow": workflow, "commit": pull.head, "branch": "main", "status": "failure"}
        assert str(run_id) in tools.get_text("list_workflow_runs", **filters, **dates)
    assert tools.list_issue_numbers(type="pull_request", **dates)
    for name in ("read_issue", "read_diff"):
        tools.get_text(name, number=pull.number)
    for commit in (pull.head, github.statuses[-1]["sha"]):
        tools.get_text("list_checks", commit=commit)
    for name in ("list_labels", "list_releases"):
        tools.get_text(name)


def record_settings_requests(github, provider):
    """Dispatch, disable and enable a workflow, and run the checks of `zoo doctor` with every kind of restriction."""
    github.alice.commit_files("main", {".github/workflows/zoo-form.yml": "on: push\njobs: {}"})
    provider.dispatch_workflow("zoo-form.yml", {"run": "r2"})
    assert all(provider.set_workflow_enabled("zoo-form.yml", is_enabled) for is_enabled in (False, True))
    settings = github.settings
    github.secrets.append("KEY")
    settings.organization_secrets.append("SHARED_KEY")
    settings.rulesets = [rulesets.HISTORY_RULESET, rulesets.GATE_RULESET]
    settings.classic_protections["**/main"] = {
        "required_status_checks": {"contexts": ["tests"], "strict": True},
        "required_pull_request_reviews": {"required_approving_review_count": 1, "require_code_owner_reviews": True},
        **{name: {"enabled": True} for name in ("required_signatures", "required_linear_history", "lock_branch")},
    }
    settings.actions_permissions = {"allowed_actions": "selected", "sha_pinning_required": True}
    rules = [
        {"type": "restrict_action_events", "parameters": {"allowed_events": ["schedule"]}},
        {"type": "restrict_actions_actors", "parameters": {"allowed_actors": [{"id": 5, "type": "Team"}]}},
    ]
    conditions = {"workflow_path": {"include": ["~ALL"], "exclude": []}}
    settings.actions_policies = [{"name": "Few", "enforcement": "active", "rules": rules, "conditions": conditions}]
    findings = list(provider.check_settings(True, ["zoo-form.yml"], ["KEY"], uses_teams=False))
    assert {"Actions policies", "branch protection"} <= {finding.topic for finding in findings}


def record_merge_requests(github, client):
    """Read a pull request whose mergeability is unknown and then known, and send merge requests that are refused."""
    github.bob.commit_files("topic", {"topic.txt": "Topic.\n"}, start_branch="main")
    pull = github.bob.open_pull("topic", "main")
    github.unknown_mergeability_read_count, github.allowed_merge_methods = 1, {"squash"}
    for _ in range(2):
        client.get(f"pulls/{pull.number}")
    url = f"{github.api_url}/repos/{github.name}/pulls/{pull.number}/merge"
    for body, expected_status in [({"sha": "0" * 40, "merge_method": "squash"}, 409), ({"sha": pull.head}, 405)]:
        headers = {"Authorization": f"token {github.bob.token}"}
        with pytest.raises(HTTPError) as raised:
            urlopen(Request(url, json.dumps(body).encode(), headers, method="PUT"))
        with raised.value as response:
            assert response.status == expected_status


def resolve_ref(openapi, node):
    while "$ref" in node:
        _, _, section, name = node["$ref"].split("/")
        node = openapi["components"][section][name]
    return node


def build_strict_schema(openapi, schema, value, is_partial):
    """Return the part of `schema` that applies to `value`, with additional properties forbidden.

    If `is_partial` is true, required properties may be missing.
    """
    schema = dict(resolve_ref(openapi, schema))
    for keyword in {"oneOf", "anyOf"} & schema.keys():
        alternatives = schema.pop(keyword)
        schema["anyOf"] = [build_strict_schema(openapi, alternative, value, is_partial) for alternative in alternatives]
    for subschema in schema.pop("allOf", ()):
        subschema = resolve_ref(openapi, subschema)
        schema = subschema | schema | {"properties": subschema.get("properties", {}) | schema.get("properties", {})}
    if schema.get("nullable") and "enum" in schema:
        # GitHub intends `nullable` to allow null in an enum, but OpenAPI 3.0 requires null to be listed.
        schema["enum"] = [*schema["enum"], None]
    schema.pop("discriminator", None)
    if "items" in schema:
        items = value if isinstance(value, list) else []
        item_schemas = [build_strict_schema(openapi, schema["items"], item, is_partial) for item in items]
        schema["items"] = {"anyOf": item_schemas or [{}]}
    if "properties" in schema:
        object_value = value if isinstance(value, dict) else {}
        present_properties = {
            name: subschema for name, subschema in schema["properties"].items() if name in object_value
        }
        schema["properties"] = {
            name: build_strict_schema(openapi, subschema, object_value[name], is_partial)
            for name, subschema in present_properties.items()
        }
        schema["additionalProperties"] = False
    return {key: subschema for key, subschema in schema.items() if not (is_partial and key == "required")}


def find_schema_errors(openapi, request):
    operation = openapi["paths"][request.route][request.method.lower()]

    def validate_value(schema, value, is_partial=False):
        strict_schema = build_strict_schema(openapi, schema, value, is_partial)
        validator = OAS30Validator(strict_schema, format_checker=oas30_format_checker)
        return [error.message for error in validator.iter_errors(value)]

    parameters = [resolve_ref(openapi, parameter) for parameter in operation.get("parameters", ())]
    query_schemas = {parameter["name"]: parameter["schema"] for parameter in parameters if parameter["in"] == "query"}
    if "created" in query_schemas:
        # Its format is `date-time`, but its description defines it as a range in the search syntax.
        query_schemas["created"] = {"type": "string", "pattern": r"^(\*|[\d-]{10})\.\.(\*|[\d-]{10})$"}
    query_values = {
        name: json.loads(value) if value.isdecimal() or value in ("true", "false") else value
        for name, value in request.query.items()
    }
    errors = validate_value({"properties": query_schemas}, query_values)
    if request.body or "requestBody" in operation:
        errors += validate_value(operation["requestBody"]["content"]["application/json"]["schema"], request.body)
    # Any conditional read can get 304, but the description lists that status only for some.
    if request.status == 304 and "If-None-Match" in request.headers:
        return errors
    response = resolve_ref(openapi, operation["responses"][str(request.status)])
    # The description has no schema for a diff, which is text.
    if not isinstance(request.response_body, str | None):
        response_schema = response["content"]["application/json"]["schema"]
        errors += validate_value(response_schema, request.response_body, is_partial=True)
    return errors


def test_every_fake_route_is_exercised_and_conforms_to_openapi(openapi, recorded_requests):
    exercised_routes = {(request.method, request.route) for request in recorded_requests}
    assert exercised_routes == {route[:2] for route in routes.ROUTES}
    errors_by_request = {
        repr(request): errors for request in recorded_requests if (errors := find_schema_errors(openapi, request))
    }
    assert errors_by_request == {}


@pytest.mark.parametrize(
    ("route", "corrupt_request"),
    [
        ("GET /pulls", lambda request: request.query.update(sort="newest")),
        ("GET /pulls", lambda request: request.query.update(since="2027-01-01T00:00:00Z")),
        ("GET /pulls", lambda request: request.response_body[0].update(merged_by=None)),
        ("GET /pulls", lambda request: request.response_body[0].update(updated_at="yesterday")),
        ("POST /pulls", lambda request: request.body.pop("base")),
        ("POST /pulls", lambda request: request.body.update(labels=["zoo"])),
    ],
)
def test_validation_detects_nonconforming_request_or_response(openapi, recorded_requests, route, corrupt_request):
    method, path = route.split()
    matching_requests = (
        recorded
        for recorded in recorded_requests
        if (recorded.method, recorded.route) == (method, routes.REPOSITORY_PATH_TEMPLATE + path)
        and recorded.response_body
    )
    request = copy.deepcopy(next(matching_requests))
    corrupt_request(request)
    assert find_schema_errors(openapi, request)


@pytest.mark.parametrize(
    ("model_type", "schema_name"),
    [
        (Issue, "issue"),
        (PullRequest, "pull-request"),
        (PullRequest, "pull-request-simple"),
        (IssueComment, "issue-comment"),
        (PullRequestReview, "pull-request-review"),
        (LineComment, "pull-request-review-comment"),
        (reading_models.IssueDetails, "issue"),
        (reading_models.IssueDetails, "issue-search-result-item"),
        (reading_models.PullRequestDetails, "pull-request"),
        (reading_models.ChangedFile, "diff-entry"),
        (reading_models.DescribedLabel, "label"),
        (reading_models.Release, "release"),
        (reading_models.WorkflowRun, "workflow-run"),
        (reading_models.WorkflowJob, "job"),
        (reading_models.CheckRun, "check-run"),
        (reading_models.CommitStatus, "simple-commit-status"),
    ],
)
def test_models_require_only_required_fields_and_accept_nullable_ones(openapi, model_type, schema_name):
    schema = openapi["components"]["schemas"][schema_name]
    for field in msgspec.structs.fields(model_type):
        assert not field.required or field.name in schema["required"]
        if resolve_ref(openapi, schema["properties"].get(field.name, {})).get("nullable"):
            assert msgspec.convert(None, field.type) is None
