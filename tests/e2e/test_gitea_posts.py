"""Tests `post` stages against a real Gitea."""

import random
import re

import pytest
import requests

from gitflow_zoo.forge.gitea.client import GiteaClient
from gitflow_zoo.forge.hosted.errors import UnconfirmedRequestError
from gitflow_zoo.views.markdown.sanitizer import sanitize_markdown
from tests.support.post_specs import (
    ISSUES,
    PULL_BRANCH,
    REVIEW,
    VALUES_BY_POST_TYPE,
    build_post_spec,
    push_pull_branch,
    run_post_spec,
)
from tests.support.rendered_markdown import INJECTION_PAYLOAD
from tests.unit.views.test_markdown_sanitizer import FRAGMENTS


@pytest.fixture
def pull(gitea_project, repository):
    push_pull_branch(gitea_project)
    return repository.call_api("POST", "/pulls", {"title": "A change", "head": PULL_BRANCH, "base": "main"}, user="bob")


def list_label_names(repository, issue):
    return sorted(label["name"] for label in repository.call_api("GET", f"/issues/{issue['number']}/labels"))


def render_on_gitea(repository, markdown):
    response = requests.post(
        f"{repository.gitea.url}/api/v1/markup",
        json={"Text": markdown, "Mode": "comment", "Context": f"/{repository.name}"},
        headers={"Authorization": f"token {repository.gitea.tokens['engine']}"},
    )
    response.raise_for_status()
    return response.text


def test_each_type_is_posted_once_although_replies_are_lost(gitea_project, repository, pull, monkeypatch):
    def post_and_lose_reply(client, path, body, **options):
        send_post(client, path, body, **options)
        raise UnconfirmedRequestError("The reply was lost.")

    send_post = GiteaClient.post
    monkeypatch.setattr(GiteaClient, "post", post_and_lose_reply)
    repository.call_api("POST", "/labels", {"name": "bug", "color": "#ff0000"})
    urls = {}
    for post_type, value in VALUES_BY_POST_TYPE.items():
        state = run_post_spec(gitea_project, build_post_spec(post_type), value, pull=pull["number"], run=post_type)
        assert state.status == "completed", state.tasks["send"].reason
        urls[post_type] = sorted(record.url for record in state.tasks["send"].posts)
    (comment,), (line_comment,) = repository.list_comments(pull), repository.list_line_comments(pull)
    (review,) = repository.call_api("GET", f"/pulls/{pull['number']}/reviews")
    assert (review["state"], review["commit_id"]) == ("COMMENT", pull["head"]["sha"])
    assert (line_comment["path"], line_comment["position"]) == ("app.py", 20)
    assert sorted(issue["title"] for issue in repository.issues) == [issue["title"] for issue in ISSUES]
    assert list_label_names(repository, pull) == ["bug"] and len(repository.pulls) == 1
    assert urls == {
        "comment": [comment["html_url"]],
        "labels": [pull["html_url"]],
        "issues": sorted(issue["html_url"] for issue in repository.issues),
        "review": [review["html_url"]],
    }


def test_labels_are_created_and_a_removed_one_is_not_restored(gitea_project, repository):
    issue = repository.bob.create_issue("It crashes")
    run_post_spec(gitea_project, build_post_spec("labels"), ["bug", "docs"], issue=issue["number"])
    assert list_label_names(repository, issue) == ["bug", "docs"]
    repository.call_api("PUT", f"/issues/{issue['number']}/labels", {"labels": ["docs"]}, user="bob")
    run_post_spec(gitea_project, build_post_spec("labels"), ["bug", "question"], issue=issue["number"], run="r2")
    assert list_label_names(repository, issue) == ["docs", "question"]


@pytest.mark.parametrize("is_own_draft", [True, False])
def test_review_replaces_only_the_draft_of_an_interrupted_post(gitea_project, repository, pull, is_own_draft):
    draft_comment = {
        "path": "app.py",
        "new_position": 20,
        "body": "Draft." + "\n\n<!-- zoo:remark a -->" * is_own_draft,
    }
    path = f"/pulls/{pull['number']}/reviews"
    repository.call_api("POST", path, {"event": "PENDING", "body": "x", "comments": [draft_comment]}, user="engine")
    state = run_post_spec(gitea_project, build_post_spec("review"), REVIEW, pull=pull["number"])
    (review,) = repository.call_api("GET", path, user="engine")
    assert (review["state"], review["comments_count"]) == ("COMMENT" if is_own_draft else "PENDING", 1)
    assert ("has a draft review" in (state.tasks["send"].reason or "")) != is_own_draft


def test_comment_on_a_pull_request_neither_mentions_nor_closes(gitea_project, repository, pull):
    issue = repository.bob.create_issue("Stay open")
    text = f"**Hi** @alice, this fixes #{issue['number']} and closes {issue['html_url']}\n\n[[http://x.test/i.png]]\n\n"
    run_post_spec(gitea_project, build_post_spec("comment"), text + INJECTION_PAYLOAD, pull=pull["number"])
    (comment,) = repository.list_comments(pull)
    html = render_on_gitea(repository, comment["body"])
    assert "<strong>Hi</strong>" in html and "<img" not in html and "<img" in render_on_gitea(repository, text)
    repository.bob.post_comment(issue, "@alice, this one is a mention.")
    mentioning_issues = repository.call_api("GET", "/issues", mentioned_by="alice")
    assert [mentioning["number"] for mentioning in mentioning_issues] == [issue["number"]]
    repository.alice.merge(pull)
    assert repository.call_api("GET", f"/issues/{issue['number']}")["state"] == "open"


def test_random_markdown_has_no_image_or_hidden_element_on_gitea(gitea_project, repository):
    fragments = [*FRAGMENTS, "[[", "]]", "http://x.test/i.png", "{.hidden}"]
    for seed in range(300):
        source = "".join(random.Random(seed).choices(fragments, k=30))
        html = render_on_gitea(repository, f"A line.\n\n{sanitize_markdown(source)}")
        assert not re.search(r'<(img|video|details)|language-(math|mermaid)|class="hidden', html), (
            source,
            html,
        )


def test_missing_target_fails_the_task(gitea_project):
    state = run_post_spec(gitea_project, build_post_spec("comment", target="999"), "Thanks.")
    assert (state.status, "404" in state.tasks["send"].reason) == ("failed", True)
