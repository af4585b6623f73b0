"""Tests the keys of `triggers`, their patterns, and the analysis of what a spec needs from its event."""

import json

import pytest

from gitflow_zoo.errors import Refused
from gitflow_zoo.forge.slash_commands import SLASH_COMMAND_OPTIONS
from gitflow_zoo.spec.compiler.trigger_builder import BUILTIN_COMMAND_NAMES
from gitflow_zoo.spec.event_requirements import find_unmet_requirement, list_form_subjects
from gitflow_zoo.spec.filter_patterns import matches_filter
from gitflow_zoo.spec.loader import load_spec
from gitflow_zoo.spec.templates.none_guards import NoneGuardAnalyzer


@pytest.fixture
def load_workflow(tmp_path):
    def load(name="flow", **keys):
        (tmp_path / f"{name}.yml").write_text(json.dumps({"stages": {"a": {"run": "true"}}} | keys))
        return load_spec(tmp_path / f"{name}.yml").workflow

    return load


@pytest.mark.parametrize(
    ("triggers", "expected_error"),
    [
        ({"issue_opened": {"from": "anyone"}}, "add `max_runs_per_day`"),
        ({"issue_opened": {"max_runs_per_day": 0}}, "out of range"),
        ({"command": ["fix", "approve"]}, "/zoo approve is a built-in command"),
        ({"command": "/zoo fix"}, "without /zoo"),
        ({"command": []}, "this list is empty"),
        ({"workflow_failed": {"from": "writers"}}, "has no `name`"),
        ({"schedule": {"cron": "0 9 * * *", "timezone": "Mars/Olympus"}}, "unknown time zone"),
        ({"schedule": {"cron": "0 9 * * *", "timezone": "../Europe"}}, "unknown time zone"),
        ({"push": {"paths": "!docs/**"}}, "only excludes"),
        ({"push": {"paths": "docs/"}}, "matches nothing"),
        ({"push": {"path": "docs/**"}}, "paths"),
    ],
)
def test_invalid_trigger_is_reported_with_remedy(load_workflow, triggers, expected_error):
    with pytest.raises(Refused, match=expected_error):
        load_workflow(triggers=triggers)


def test_reserved_command_names_are_those_that_parser_handles():
    assert {*SLASH_COMMAND_OPTIONS, "help"} == BUILTIN_COMMAND_NAMES


@pytest.mark.parametrize(
    ("patterns", "matching_name", "other_name"),
    [
        (["docs/*"], "docs/a.md", "docs/a/b.md"),
        (["docs/**/*.md"], "docs/a.md", "docs.md"),
        (["**.js"], "src/js/app.js", "app.json"),
        (["**/README.md"], "README.md", "aREADME.md"),
        (["*.md", "!README.md", "README*"], "README.md", "a.txt"),
        (["**", "!c++/[id].md"], "c++/i.md", "c++/[id].md"),
    ],
)
def test_last_matching_pattern_decides(patterns, matching_name, other_name):
    assert (matches_filter(matching_name, patterns), matches_filter(other_name, patterns)) == (True, False)


@pytest.mark.parametrize(
    ("template", "is_guarded"),
    [
        ("{{ run.pull.title }}", False),
        ("{{ run['pull']['title'] }}", False),
        ("{% if run.issue %}{{ run.pull.title }}{% endif %}", False),
        ("{% if run.pull %}{% else %}{{ run.pull.title }}{% endif %}", False),
        ("{% if run.pull or params.a %}{{ run.pull.title }}{% endif %}", False),
        ("{{ run.pull.title | upper | default('') }}", False),
        ("{{ run.pull or run.pull.title }}", False),
        ("{{ run.pull }} is about run.pull.title", True),
        ("{% if run.pull %}{{ run.pull.title }}{% endif %}", True),
        ("{% if run.issue %}{% elif params.a %}{{ run.pull.title }}{% endif %}", True),
        ("{% if run.pull is none %}{% else %}{{ run.pull.title }}{% endif %}", True),
        ("{% if params.a and run.pull != none %}{{ run.pull.title }}{% endif %}", True),
        ("{% if run.pull.title is defined %}{{ run.pull.title }}{% endif %}", True),
        ("{% if run.event.type == 'pull_request' %}{{ run.pull.title }}{% endif %}", True),
        ("{{ run.pull and run.pull.title }}{{ not run.pull or run.pull.title }}", True),
        ("{{ run.pull.title if run.pull else run.issue.title }}", True),
        ("{{ run.pull.title | default('') }}{{ (run.pull or run.issue).title }}", True),
    ],
)
def test_read_of_absent_pull_request_needs_guard(template, is_guarded):
    assert NoneGuardAnalyzer({"pull"}).find_unguarded_field(template, True) == (None if is_guarded else "pull")


def test_when_guards_its_stage_and_those_that_wait_only_for_it(load_workflow):
    reader = {"run": "true", "foreach": "run.event.paths"}
    stages = {"a": reader | {"when": "run.pull is not none"}, "b": reader | {"depends_on": "a"}}
    assert find_unmet_requirement(load_workflow(stages=stages), ()) is None
    assert "the stage c reads" in str(find_unmet_requirement(load_workflow(stages=stages | {"c": reader}), ()))


def test_argument_of_used_spec_is_a_read(load_workflow):
    load_workflow("inner", params={"topic": {}})
    workflow = load_workflow(stages={"a": {"uses": "inner", "with": {"topic": "{{ run.issue.title }}"}}})
    assert list_form_subjects(workflow) == ["issue"]


@pytest.mark.parametrize(
    ("post", "expected_subjects"), [("comment", ["issue", "pull"]), ("review", ["pull"]), ("issues", [])]
)
def test_post_needs_its_target(load_workflow, post, expected_subjects):
    stages = {"a": {"run": "true", "outputs": ["text"]}, "b": {"post": post, "inputs": ["text"]}}
    path = "text.md" if post == "comment" else "text.json"
    assert list_form_subjects(load_workflow(artifacts={"text": path}, stages=stages)) == expected_subjects


def test_deliver_push_needs_pull_request(load_workflow):
    assert list_form_subjects(load_workflow(deliver="push")) == ["pull"]
