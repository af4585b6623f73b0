"""Checks the requests of `post` stages, and the fake's responses, against GitHub's OpenAPI description."""

from tests.e2e.test_github_openapi_conformance import find_schema_errors, openapi  # noqa: F401
from tests.support.hosted_project import HostedProject
from tests.support.post_specs import (
    PULL_BRANCH,
    VALUES_BY_POST_TYPE,
    build_post_spec,
    push_pull_branch,
    run_post_spec,
)


def test_post_requests_conform_to_openapi(openapi, fake_github, tmp_path):  # noqa: F811
    project = HostedProject(tmp_path, fake_github)
    push_pull_branch(project)
    pull = fake_github.bob.open_pull(PULL_BRANCH, "main")
    for labels in (["docs"], []):
        fake_github.bob.update_issue(pull, labels=labels)
    for post_type, value in VALUES_BY_POST_TYPE.items():
        assert run_post_spec(project, build_post_spec(post_type), value, pull=pull.number, run=post_type).posts
    # The description omits most 304 responses, and the 404 for the missing sweep workflow.
    requests = [request for request in fake_github.requests if request.status not in (304, 404)]
    assert {repr(request): errors for request in requests if (errors := find_schema_errors(openapi, request))} == {}
