"""Tests `files(…)`, and a `foreach` of combinations."""

import os

import pytest

from gitflow_zoo.core import events as ev
from gitflow_zoo.engine.base_files import list_matching_files
from gitflow_zoo.errors import TaskError, ZooError
from tests.fakes.messages_api import make_edit_call, make_model_response, make_report_call, make_write_call
from tests.support.agent_specs import get_first_message_text
from tests.support.translation_specs import PAGES, build_translation_spec, find_item

ALL_TRANSLATIONS = ["docs/de/a.md", "docs/de/guide/b.md", "docs/fr/a.md", "docs/fr/guide/b.md"]
TRACE_KEY = 'echo "$ZOO_KEY" >>"$HOME/trace"'


@pytest.fixture
def project(project):
    project.commit_files(PAGES)
    return project


def list_files(project, *patterns):
    """Return the matching paths in HEAD, and the number of directories that were read."""
    with project.open_zoo() as zoo:
        trees = zoo.store.trees
        paths = list_matching_files(trees, trees.get_commit_tree(project.run_git("rev-parse", "HEAD")), patterns)
        return paths, trees._read_tree_cached.cache_info().misses


@pytest.mark.parametrize(
    ("patterns", "expected_paths", "expected_directory_count"),
    [
        (["docs/**/*.md"], ["docs/.hidden.md", "docs/en/a.md", "docs/en/guide/b.md"], 4),
        (["*.md"], ["README.md"], 1),
        (["./README.md", "docs/en/*", "*.md"], ["README.md", "docs/en/a.md"], 3),
        (["packages/*/docs/*.md"], ["packages/one/docs/c.md"], 4),
        (["{docs/en,packages/one/docs}/?.md"], ["docs/en/a.md", "packages/one/docs/c.md"], 9),
        (["!docs/en/guide/**", "docs/**", "!**/.*"], ["docs/en/a.md"], 3),
        (["DOCS/**"], [], 1),
        ([], [], 1),
    ],
)
def test_files_reads_only_directories_that_can_match(project, patterns, expected_paths, expected_directory_count):
    (project.root / "docs/en/link.md").symlink_to("a.md")
    project.run_git("add", "docs/en/link.md")
    project.commit_files({"docs/.hidden.md": "", "packages/one/docs/c.md": "C", "packages/one/src/deep/d.md": "D"})
    assert list_files(project, *patterns) == (expected_paths, expected_directory_count)


@pytest.mark.parametrize(
    ("pattern", "message"), [("!*.md", "none includes a file"), ("{1..5000}", "too complex"), ("*.txt", "not UTF-8")]
)
def test_files_explains_what_it_cannot_list(project, pattern, message):
    project.commit_files({os.fsdecode(b"\xff.txt"): ""})
    with pytest.raises(TaskError, match=message):
        list_files(project, pattern)


def test_item_gets_only_its_file_without_checkout(project):
    project.write_files({"docs/en/uncommitted.md": "U\n"})
    stage = {"foreach": "files('docs/**')", "checkout": False, "run": 'find . -type f >>"$HOME/trace"'}
    assert project.run_spec({"stages": {"read": stage}}).status == "completed"
    assert sorted(project.trace) == ["./docs/en/a.md", "./docs/en/guide/b.md"]


def test_each_combination_writes_its_own_path(project):
    state = project.run_spec(build_translation_spec())
    assert (state.status, sorted(project.trace)) == ("completed", ALL_TRANSLATIONS)
    assert project.read_file("docs/fr/guide/b.md") == "B\n"
    assert find_item(state, "a.md", "de").id.startswith("translate/docs-en-a-md-de-")
    assert project.send_command("rerun", "translate/docs/en/a.md-fr").status == "completed"
    assert project.trace[4:] == ["docs/fr/a.md"]


def test_name_of_long_path_keeps_its_end(project):
    project.commit_files({f"docs/en/{'directory/' * 12}setup.md": "S\n"})
    state = project.run_spec(build_translation_spec())
    assert "-setup-md-fr-" in find_item(state, f"{'directory/' * 12}setup.md", "fr").id


@pytest.mark.parametrize(
    ("foreach", "expected_keys"),
    [
        ({"size": ["s", 2], "language": "['de']"}, ["s-de", "2-de"]),
        ({"case": [{"id": 7}, {"id": 8}], "fast": [True]}, ["1-true", "2-true"]),
        ({"a": ["x-y", "x"], "b": ["z", "y-z"]}, ['["x-y","z"]', "x-y-y-z", "x-z", '["x","y-z"]']),
        ({"a": [1], "b": []}, []),
    ],
)
def test_default_key_of_combination_joins_its_fields(project, foreach, expected_keys):
    project.run_spec({"concurrency": 1, "stages": {"each": {"foreach": foreach, "run": TRACE_KEY}}})
    assert project.trace == expected_keys


@pytest.mark.parametrize(
    ("foreach", "message"),
    [
        (dict.fromkeys("abc", "range(10000) | list"), "10,000 × 10,000 × 10,000 items, and the limit is 100,000"),
        ({"a": [1], "b": "run.id"}, "`b: run.id` must give a list"),
        ({"a": [1, 1], "b": [2]}, "items 1 and 2 have the same key"),
        ("files('/' ~ run.id)", "is no path in the repository"),
        ("files([1])", "must be text, but one is a number"),
    ],
)
def test_invalid_list_fails_its_stage(project, foreach, message):
    state = project.run_spec({"stages": {"each": {"foreach": foreach, "run": TRACE_KEY}}})
    assert (state.status, project.trace) == ("failed", [])
    assert message in state.tasks["each"].reason


def test_evaluation_on_new_base_redoes_only_changed_items(project):
    project.commit_files({"docs/en/gone.md": "G\n", "docs/en/named.md": "N\n"})
    project.run_spec(build_translation_spec({"per_item": True}), {"languages": "de"})
    project.send_command("approve", all_items=True)
    project.commit_files({"docs/en/a.md": "A2\n", "docs/en/gone.md": None, "docs/en/0.md": "0\n", "README.md": "R\n"})
    state = project.send_command("rerun", "translate/docs/en/named.md-de", base="HEAD")
    assert sorted(project.trace[4:]) == ["docs/de/0.md", "docs/de/a.md", "docs/de/named.md"]
    assert find_item(state, "guide/b.md", "de").is_approved and len(state.gates) == 3
    assert project.send_command("approve", all_items=True).status == "completed"
    assert [project.read_file(f"docs/de/{name}.md", "zoo/r1/result") for name in ("a", "gone")] == ["A2\n", None]
    assert project.verify_run() == []


def test_update_keeps_list_and_later_evaluation_finds_changed_file(project):
    project.commit_files({"glossary.txt": "1\n"})
    spec = build_translation_spec({}, inputs=["glossary"])
    spec["artifacts"]["glossary"] = "glossary.txt"
    project.run_spec(spec, {"languages": "de"})
    project.commit_files({"docs/en/a.md": "A2\n", "docs/en/new.md": "N\n", "glossary.txt": "2\n"})
    state = project.send_command("update")
    assert (len(project.trace), len(state.gates["translate"].submissions)) == (2, 2)
    project.send_command("rerun", "translate/docs/en/a.md-de", base="HEAD")
    assert sorted(project.trace[2:]) == ["docs/de/a.md", "docs/de/new.md"]
    project.commit_files({"docs/en/guide/b.md": "B2\n", "glossary.txt": "3\n"})
    project.send_command("rerun", "translate/docs/en/a.md-de", base="HEAD")
    assert sorted(project.trace[4:]) == ["docs/de/a.md", "docs/de/guide/b.md"]


def test_item_whose_file_an_update_deleted_names_command_that_removes_it(project):
    project.run_spec(build_translation_spec({}), {"languages": "de"})
    base = project.commit_files({"docs/en/a.md": None})
    project.send_command("update")
    task = find_item(project.send_command("reject", "translate/docs/en/a.md-de", "Again."), "a.md", "de")
    assert f"`zoo rerun r1 {task.id} --base {base[:12]}`" in task.reason
    assert find_item(project.send_command("rerun", task.id, base=base[:12]), "a.md", "de") is None
    assert project.send_command("approve").status == "completed"


@pytest.mark.parametrize("path", ["{{ item }}", "{{ item | replace('/b.md', '') }}/"])
def test_item_can_edit_its_file_in_place(project, path):
    stage = {"foreach": "files('**/b.md')", "outputs": ["page"], "checkout": False, "run": 'echo more >>"$ZOO_ITEM"'}
    project.run_spec({"artifacts": {"page": path}, "stages": {"first": stage, "second": stage | {"inputs": ["page"]}}})
    assert project.read_file("docs/en/guide/b.md") == "B\nmore\nmore\n"


def test_input_directory_takes_precedence_over_base_version_of_file(project):
    stages = {
        "edit": {"outputs": ["docs"], "inputs": ["docs"], "run": "echo edited >docs/en/a.md"},
        "read": {"foreach": "files('docs/en/*')", "inputs": ["docs"], "run": 'cat "$ZOO_ITEM" >>"$HOME/trace"'},
    }
    project.run_spec({"artifacts": {"docs": "docs/"}, "stages": stages})
    assert project.trace == ["edited"]


def test_batch_of_paths_reads_all_of_them(project):
    project.commit_files({f"data/{index}.txt": f"{index}\n" for index in range(50)})
    stage = {"foreach": "files('data/*') | batch(25) | list", "checkout": False}
    project.run_spec({"stages": {"count": stage | {"run": 'echo "$ZOO_KEY:$(ls data | wc -l)" >>"$HOME/trace"'}}})
    project.commit_files({"data/9.txt": "changed\n"})
    project.send_command("rerun", "count/1", base="HEAD")
    assert sorted(project.trace) == ["1:25", "1:25", "2:25", "2:25"]


def test_agent_and_its_approver_get_file_in_prompt(project, fake_model):
    project.environ |= fake_model.environ
    project.commit_files({"docs/en/a.md": "The source text.\n"})
    foreach = {"page": "files('docs/en/*.md')", "language": ["de"]}
    spec = build_translation_spec({"approver": "critic"}, run=None, role="writer", prompt="Translate.", foreach=foreach)
    fake_model.script = [
        make_model_response(make_write_call("translation", "Der Text.\n", summary="Translated.")),
        make_model_response(make_write_call("verdict", {"decision": "approve"}, summary="Good.")),
    ]
    assert project.run_spec(spec | {"roles": {"writer": "agent", "critic": "agent"}}).status == "completed"
    assert ["The source text." in get_first_message_text(request) for request in fake_model.requests] == [True, True]


def test_agent_may_take_several_turns_to_edit_its_file(project, fake_model):
    project.environ |= fake_model.environ
    calls = [
        make_edit_call("docs/en/a.md", "A", "B"),
        make_edit_call("docs/en/a.md", "B", "C"),
        make_report_call("Done."),
    ]
    fake_model.script = list(map(make_model_response, calls))
    stage = {"foreach": "files('docs/en/*')", "role": "writer", "prompt": "Edit.", "outputs": ["page"]}
    project.run_spec({"artifacts": {"page": "{{ item }}"}, "roles": {"writer": "agent"}, "stages": {"edit": stage}})
    assert project.read_file("docs/en/a.md") == "C\n"


def test_prompt_that_lists_files_is_redone_when_list_changes(project):
    prompt = "{% set files = files('docs/en/*.md') %}{{ files | join(' ') }}"
    stages = {
        "index": {"role": "editor", "prompt": prompt, "outputs": ["index"], "when": "files('docs/**') | length > 1"},
        "other": {"run": "true"},
    }
    state = project.run_spec({"artifacts": {"index": "index.md"}, "roles": {"editor": "human"}, "stages": stages})
    assert state.tasks["index"].summary == "docs/en/a.md"
    project.commit_files({"docs/en/c.md": "C\n"})
    assert project.send_command("rerun", "other", base="HEAD").tasks["index"].summary == "docs/en/a.md docs/en/c.md"


def test_used_spec_lists_files_with_its_own_params(project):
    project.write_spec(build_translation_spec({"group_by": "item.language"}, allow_failure=True), "inner")
    state = project.run_spec({"stages": {"docs": {"uses": "inner", "with": {"languages": "it,es"}}}})
    assert sorted(state.gates) == ["docs.translate/es", "docs.translate/it"]
    state = project.send_command("approve", "docs.translate/it")
    assert project.read_file("docs/it/a.md") == "A\n"
    assert [event.gate for event in state.events if isinstance(event, ev.GateApproved)] == ["docs.translate/it"]


def test_dry_run_shows_items_and_groups(project):
    project.write_spec(build_translation_spec({"group_by": "item.language"}))
    refs = project.dump_refs()
    output = " ".join(project.run_cli("run", "flow", "--dry-run").stdout.split())
    assert "4 items docs/en/a.md-de, docs/en/a.md-fr, docs/en/guide/b.md-de and" in output
    assert "2 groups de and fr" in output and project.dump_refs() == refs


@pytest.mark.parametrize(
    ("stage", "gate", "message"),
    [
        ({"foreach": "files"}, {}, "`files` is a function"),
        ({"foreach": "files()"}, {}, "takes one or more patterns"),
        ({"foreach": "files('../x')"}, {}, "is no path in the repository"),
        ({"foreach": "files('docs/')"}, {}, "add ** to match its files"),
        ({"foreach": ["files('*')"]}, {}, "are not evaluated"),
        ({"foreach": {}}, {}, "is an empty mapping"),
        ({"foreach": {"page": 3}}, {}, "'page' in `foreach` needs a list"),
        ({"foreach": {"page": "item.page"}}, {}, "`item` does not exist yet"),
        ({}, {"group_by": "item.language", "per_item": True}, "both divide the items"),
        ({}, {"group_by": "params.languages"}, "gives all items one value"),
        ({}, {"group_by": "artifacts.translation"}, "cannot read an artifact"),
        ({"foreach": None}, {"group_by": "key"}, "has `group_by`, but 'translate' has no items"),
        ({"run": None, "outputs": None, "checkout": None, "allow_failure": True}, {}, "`allow_failure` does not apply"),
    ],
)
def test_check_reports_invalid_keys(project, stage, gate, message):
    project.write_spec(build_translation_spec(gate, **stage))
    with project.open_zoo() as zoo, pytest.raises(ZooError, match=r"flow\.yml:1:") as error:
        zoo.load("flow")
    assert message in str(error.value)
