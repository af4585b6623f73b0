"""A post with `target` goes to another issue than the run's."""

import pytest

from tests.support.hosted_project import HostedProject
from tests.support.post_specs import build_post_spec, run_post_spec, set_post_input


def run_for_targets(project, post_type, numbers, **post_keys):
    spec = build_post_spec(post_type, {"foreach": numbers}, foreach=numbers, target="item", **post_keys)
    spec["artifacts"]["reply"] = "{{ key }}-" + spec["artifacts"]["reply"]
    for number in numbers:
        set_post_input(project, ["bug"] if post_type == "labels" else "The same text.", number)
    return run_post_spec(project, spec)


@pytest.fixture
def project(tmp_path, fake_github):
    for title in ("First", "Second", "Third"):
        fake_github.mallory.open_issue(title)
    return HostedProject(tmp_path, fake_github)


@pytest.mark.parametrize("post_type", ["comment", "labels"])
def test_each_item_posts_once_on_its_target(project, fake_github, post_type):
    fake_github.drop_response("POST .*/issues/1/")
    assert run_for_targets(project, post_type, [1, 3], max=2).status == "completed"
    assert [len(issue.comments + issue.labels) for issue in fake_github.issues] == [1, 0, 1]


@pytest.mark.parametrize(
    ("numbers", "expected_reason"), [([1, 2, 3], "3 targets, but its `max` is 2"), (["1x"], "an issue's number")]
)
def test_invalid_targets_post_nothing(project, fake_github, numbers, expected_reason):
    state = run_for_targets(project, "comment", numbers, max=2)
    assert expected_reason in state.tasks[f"send/{numbers[0]}"].reason
    assert not any(issue.comments for issue in fake_github.issues[:3])
