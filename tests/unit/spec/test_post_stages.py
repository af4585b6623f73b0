"""Compilation of `post` stages, and the lines of a diff that a review can comment on."""

import json

import pytest

from gitflow_zoo.spec.diagnostics import SpecError
from gitflow_zoo.spec.diff_lines import describe_diff_lines, parse_diff_lines
from gitflow_zoo.spec.loader import load_spec

ARTIFACTS = {"reply": "reply.md", "tags": "tags.json", "pages": "pages/"}


def load_workflow(directory, stages, name="flow", artifacts=ARTIFACTS):
    (directory / f"{name}.yml").write_text(json.dumps({"artifacts": artifacts, "stages": stages}))
    return load_spec(directory / f"{name}.yml").workflow


def build_stages(**post_keys):
    return {"write": {"run": "true", "outputs": ["reply", "tags"]}, "send": post_keys}


@pytest.mark.parametrize(
    ("post_keys", "error"),
    [
        ({"post": "labels", "inputs": "tags"}, "needs `allow`"),
        ({"post": "labels", "inputs": "tags", "allow": ["Zoo"]}, "is reserved"),
        ({"post": "labels", "inputs": "tags", "allow": ["zoo:review"]}, "is reserved"),
        ({"post": "labels", "inputs": "tags", "allow": ["x" * 51]}, "1 to 50 characters"),
        ({"post": "comment", "inputs": "reply", "max": 2}, "`max` does not apply to `post: comment`"),
        ({"post": "issues", "inputs": "tags", "allow": ["a"]}, "`allow` does not apply to `post: issues`"),
        ({"post": "comment", "when": "artifacts.reply != ''"}, "has none; name one in `inputs`"),
        ({"post": "comment", "depends_on": "write"}, "posts one artifact"),
        ({"post": "comment", "inputs": "pages"}, "posts a single file"),
        ({"post": "comment", "inputs": "tags"}, "needs Markdown"),
        ({"post": "comment", "inputs": "missing"}, "missing"),
    ],
)
def test_invalid_post_stage_has_one_error(tmp_path, post_keys, error):
    with pytest.raises(SpecError, match=error) as raised:
        load_workflow(tmp_path, build_stages(**post_keys))
    assert len(raised.value.diagnostics) == 1


def test_input_of_a_condition_is_not_the_posted_one(tmp_path):
    workflow = load_workflow(tmp_path, build_stages(post="comment", depends_on="write", when="artifacts.tags != []"))
    assert workflow.stages["send"].post.artifact == "reply"


@pytest.mark.parametrize(
    ("reply_keys", "reader_outputs", "is_delivered"),
    [({}, [], False), ({"deliver": True}, [], True), ({}, ["pages"], True)],
)
def test_posted_artifact_is_delivered_only_on_request_or_with_what_is_made_from_it(
    tmp_path, reply_keys, reader_outputs, is_delivered
):
    stages = build_stages(post="comment", inputs="reply")
    stages["read"] = {"run": "true", "inputs": "reply", "outputs": reader_outputs}
    workflow = load_workflow(tmp_path, stages, artifacts=ARTIFACTS | {"reply": {"path": "reply.md", **reply_keys}})
    assert workflow.artifacts["reply"].deliver == is_delivered


def test_post_of_a_used_spec_keeps_its_limits(tmp_path):
    inner = load_workflow(tmp_path, build_stages(post="labels", inputs="tags", allow=["bug"]), "inner")
    outer = load_workflow(tmp_path, {"triage": {"uses": "inner"}})
    assert outer.artifacts["tags"] == inner.artifacts["tags"] and outer.stages["triage.send"].idempotent
    assert outer.artifacts["tags"].schema["items"]["enum"] == ["bug"]


def test_diff_lines_are_those_of_the_new_files():
    diff = (
        'diff --git "a/caf\\303\\251" "b/caf\\303\\251"\n--- "a/caf\\303\\251"\n+++ "b/caf\\303\\251"\n'
        "@@ -1,2 +1,2 @@\n a\n-b\n\\ No newline at end of file\n+++ b/forged\n@@ -9 +9 @@ context\n-c\n+d\n"
        "diff --git a/x y b/x y\n--- /dev/null\n+++ b/x y\t\n@@ -0,0 +1,3 @@\n+a\n+b\n+c\n"
        "diff --git a/gone b/gone\n--- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n"
        "diff --git a/i.png b/i.png\nBinary files a/i.png and b/i.png differ\n"
    )
    assert describe_diff_lines(parse_diff_lines(diff.encode())).endswith(': "café" 1-2, 9; "x y" 1-3.')
