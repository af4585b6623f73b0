"""Content that exceeds a post's limits goes back to its author, and is never posted."""

import json

import pytest

from tests.fakes.messages_api import make_model_response, make_write_call
from tests.support.post_specs import (
    REVIEW,
    VALUES_BY_POST_TYPE,
    build_post_spec,
    get_post_path,
    run_post_spec,
    set_post_input,
)


def build_review(**comment_fields):
    return REVIEW | {"comments": [REVIEW["comments"][0] | comment_fields]}


INVALID_INPUTS = {
    "invented label": ("labels", ["bug", "wontfix"], "the allowed labels are"),
    "too many labels": ("labels", ["bug"] * 6, "it has 6 labels, but `max` allows 5"),
    "500 issues": ("issues", [{"title": f"N{n}"} for n in range(500)], "it has 500 issues, but `max` allows 5"),
    "long body": ("comment", "word " * 14_000, "it has 70,000 characters"),
    "line outside": ("review", build_review(line=24), "is outside the diff; use a line in 17-23"),
    "file outside": ("review", build_review(path="README.md"), "the diff has no new lines of"),
    "approval": ("review", REVIEW | {"event": "APPROVE"}, "Additional properties are not allowed"),
}
for_each_invalid_input = pytest.mark.parametrize(
    ("post_type", "value", "error"), INVALID_INPUTS.values(), ids=INVALID_INPUTS
)


@for_each_invalid_input
def test_agent_corrects_its_output_in_one_conversation(github_project, fake_model, pull, post_type, value, error):
    github_project.environ |= fake_model.environ
    contents = (value, VALUES_BY_POST_TYPE[post_type])
    fake_model.script = [make_model_response(make_write_call("reply", content)) for content in contents]
    state = run_post_spec(github_project, build_post_spec(post_type, {"role": "writer"}), pull=pull.number)
    first_request, second_request = fake_model.requests
    assert error in json.dumps(second_request["messages"][-1])
    assert ("17-23" in json.dumps(first_request["messages"])) == (post_type == "review")
    assert (state.status, state.tasks["write"].round) == ("completed", 1) and state.posts


@for_each_invalid_input
def test_invalid_file_of_the_base_fails_the_post(github_project, fake_github, pull, post_type, value, error):
    github_project.commit_files(
        {get_post_path(post_type): value if post_type == "comment" else json.dumps(value)}, pull.branch
    )
    spec = build_post_spec(post_type)
    del spec["stages"]["write"]
    state = run_post_spec(github_project, spec, pull=pull.number)
    assert state.tasks["send"].status == "failed" and error in state.tasks["send"].reason
    assert (pull.comments, pull.reviews, pull.labels) == ([], [], [])
    assert [issue.labels for issue in fake_github.issues] == [["zoo"]]


def test_schema_of_the_spec_does_not_replace_the_limits(github_project, issue):
    spec = build_post_spec("labels")
    spec["artifacts"]["reply"] = {"path": "reply.yml", "schema": {"type": "array"}}
    state = run_post_spec(github_project, spec, "- wontfix\n", issue=issue.number)
    assert "the allowed labels are" in state.tasks["write"].reason
    run_post_spec(github_project, spec, "- docs\n", issue=issue.number, run="r2")
    assert issue.labels == ["docs"]


def test_edit_at_a_gate_cannot_move_a_comment_outside_the_diff(github_project, fake_github, pull):
    run_post_spec(github_project, build_post_spec("review", {"gate": "check"}), REVIEW, pull=pull.number)
    gate_pull = fake_github.get_pull("zoo/r1/gate/write")
    fake_github.alice.commit_files(gate_pull.branch, {"reply.json": json.dumps(build_review(line=1))})
    github_project.sync_run()
    assert "use a line in 17-23" in gate_pull.comments[-1].body
    fake_github.alice.merge(gate_pull)
    assert (github_project.sync_run().status, pull.reviews) == ("waiting_gate", [])


def test_max_counts_across_items(github_project, fake_github):
    spec = build_post_spec("issues", {"foreach": ["a", "b", "c"]}, foreach=["a", "b", "c"], max=4) | {"concurrency": 1}
    spec["artifacts"]["reply"] = "{{ key }}.json"
    for key in "abc":
        set_post_input(github_project, [{"title": f"{key}1"}, {"title": f"{key}2"}], key)
    state = run_post_spec(github_project, spec)
    assert [issue.title for issue in fake_github.issues if not issue.labels] == ["a1", "a2", "b1", "b2"]
    assert "would post 6 issues in total, but its `max` is 4" in state.tasks["send/c"].reason


def test_stage_without_foreach_checks_all_items_before_posting(github_project, fake_github):
    spec = build_post_spec("issues", {"foreach": ["a", "b"]}, max=3)
    spec["artifacts"]["reply"] = "{{ key }}.json"
    for key in "ab":
        set_post_input(github_project, [{"title": f"{key}1"}, {"title": f"{key}2"}], key)
    assert "would post 4 issues" in run_post_spec(github_project, spec).tasks["send"].reason
    assert [issue.labels for issue in fake_github.issues] == [["zoo"]]


def test_secret_that_only_rendering_assembles_is_not_posted(github_project, issue):
    github_project.environ["API_KEY"] = "_sesame_0123456789"
    spec = build_post_spec("comment", {"secrets": ["API_KEY"]})
    state = run_post_spec(github_project, spec, "It is _&#115;esame_0123456789.", issue=issue.number)
    assert "contains a secret" in state.tasks["send"].reason
    assert not any("esame" in comment.body for comment in issue.comments)


def test_text_that_escaping_makes_too_long_is_not_truncated(github_project, issue):
    state = run_post_spec(github_project, build_post_spec("comment"), "a<" * 20_000, issue=issue.number)
    assert "once it is escaped" in state.tasks["send"].reason and not state.posts
