"""Tests of cached results whose files have changed on the base branch, or whose items have left the list."""

import pytest

from tests.fakes.messages_api import extract_request_text, make_model_response, make_report_call, make_write_call
from tests.support.code_project import build_code_spec, render_code
from tests.support.pages_project import AGENT_STAGE, PAGE_A, PAGE_B, build_pages_spec

EDITED_PAGE = render_code(line5="corrected", line10="edited")


@pytest.mark.parametrize("method", ["merge", "squash"])
def test_edit_of_delivered_file_stays_and_is_next_starting_point(pages, method):
    pages.deliver_first_run(method=method)
    pages.change_base({PAGE_A: EDITED_PAGE})
    for _ in range(2):
        assert (pages.start_run().delivery.state, pages.trace, pages.verify_run(pages.run_id)) == ("empty", [], [])
    pages.change_base({"docs/a.md": render_code(line20="new")})
    pages.start_run()
    assert pages.list_reviewed_changes() == [PAGE_A, "-20", "+new"]
    pages.decide()
    assert pages.read_result(PAGE_A) == render_code(line5="corrected", line10="edited", line20="new")
    pages.change_base({"docs/a.md": render_code()})
    pages.start_run()
    pages.decide()
    assert pages.read_result(PAGE_A) == EDITED_PAGE


def test_edit_is_found_from_fresh_shallow_checkout_in_actions(github_pages, fake_github):
    github_pages.deliver_first_run()
    github_pages.change_base({PAGE_A: EDITED_PAGE})
    github_pages.change_base({"docs/b.md": render_code(line1="b", line20="new")})
    checkout = github_pages.create_clone("checkout", "--depth=1", source=f"file://{fake_github.path}")
    checkout.environ |= fake_github.build_environ() | {"GITHUB_ACTIONS": "true"}
    checkout.write_spec(build_pages_spec())
    state = checkout.run_spec(run="r2", github=True)
    assert (github_pages.trace[2:], list(state.gates["render"].submissions)) == (["b"], ["render/b"])
    assert (github_pages.read_file(PAGE_A, "zoo/r2/gate/render"), checkout.verify_run("r2")) == (EDITED_PAGE, [])


def test_squashed_delivery_with_edit_needs_no_review(github_pages):
    github_pages.deliver_first_run(method=None)
    github_pages.commit_to("zoo/r1/result", {PAGE_A: EDITED_PAGE})
    github_pages.merge_result("squash")
    github_pages.sync_run("r1")
    assert (github_pages.start_run().delivery.state, github_pages.trace) == ("empty", [])


def test_revert_of_delivery_is_an_edit(pages):
    pages.deliver_first_run()
    pages.change_base({"docs/a.md": render_code(line20="new")})
    pages.start_run()
    pages.decide()
    pages.merge_result()
    pages.change_base({PAGE_A: render_code(line5="corrected")})
    assert pages.start_run().delivery.state == "empty"


def test_older_delivery_that_is_merged_late_is_not_an_edit(pages):
    pages.deliver_first_run(method=None)
    pages.change_base({"docs/a.md": render_code(line20="new")})
    pages.start_run()
    pages.decide()
    pages.merge_result("squash", "r1")
    assert (pages.start_run().status, pages.trace) == ("completed", [])
    assert pages.read_result(PAGE_A) == render_code(line5="corrected", line20="new")


@pytest.mark.parametrize(
    ("edited_line", "has_conflict"), [("line10", False), ("line21", True)], ids=["clean", "conflict"]
)
def test_edit_beside_unmerged_result_is_merged_and_reviewed(pages, edited_line, has_conflict):
    pages.deliver_first_run()
    pages.change_base({"docs/a.md": render_code(line20="new")})
    pages.start_run()
    pages.decide()
    pages.change_base({PAGE_A: render_code(line5="corrected", **{edited_line: "edited"})})
    task = pages.start_run().tasks["render/a"]
    assert (task.status, pages.trace, bool(task.edit_conflicts)) == ("waiting", [], has_conflict)
    changes = pages.list_reviewed_changes()
    assert ("+new" in changes, "-edited" in changes) == (True, has_conflict)
    assert (pages.decide().status, pages.verify_run("r3")) == ("completed", [])


def test_file_that_was_deleted_on_base_returns_only_through_its_gate(pages):
    pages.deliver_first_run()
    pages.change_base({PAGE_A: None})
    assert (pages.start_run().status, pages.trace) == ("waiting_gate", [])
    assert "+corrected" in pages.list_reviewed_changes()


@pytest.mark.parametrize("is_on_main", [False, True], ids=["new_file", "older_file"])
def test_edit_from_another_branch_is_reviewed_with_its_result(pages, is_on_main):
    if not is_on_main:
        pages.run_git("branch", "earlier")
    pages.deliver_first_run()
    if is_on_main:
        pages.run_git("branch", "earlier")
    pages.change_base({PAGE_A: EDITED_PAGE, "docs/a.md": render_code(line20="new")})
    pages.start_run()
    pages.decide()
    pages.run_git("reset", "-q", "--hard", "earlier")
    pages.change_base({"docs/a.md": render_code(line20="new")})
    assert pages.start_run().status == "waiting_gate"
    assert {"+edited", "+new"} <= set(pages.list_reviewed_changes())


def test_agent_gets_both_sides_of_conflict_with_base(pages, fake_model):
    pages.environ |= fake_model.environ
    pages.change_base({"docs/b.md": None})
    fake_model.script = [
        make_model_response(make_write_call("page", text), make_report_call("Done", done=notes))
        for text, notes in (("accepted\n", []), ("both\n", [1]))
    ]
    pages.start_run(build_pages_spec(render=AGENT_STAGE, roles={"writer": {"kind": "agent"}}))
    pages.decide()
    pages.change_base({PAGE_A: "edited\n"})
    pages.start_run()
    prompt = extract_request_text(fake_model.requests[1])
    assert ("Note 1 (open, by zoo)" in prompt, "accepted\n" in prompt, "corrections" in prompt) == (True, True, False)
    assert pages.list_reviewed_changes() == [PAGE_A, "-edited", "+both"]


def test_returning_item_has_edit_from_base(pages):
    pages.deliver_first_run()
    pages.change_base({PAGE_A: EDITED_PAGE, "docs/a.md": None})
    pages.start_run()
    pages.merge_result()
    pages.change_base({"docs/a.md": render_code()})
    pages.start_run()
    assert (pages.decide().status, pages.trace, pages.read_result(PAGE_A)) == ("completed", [], EDITED_PAGE)


def test_stage_whose_file_is_rewritten_later_ignores_delivered_version(pages):
    polish = {"foreach": "files('docs/*.md')", "key": "item[5:-3]", "inputs": ["page"], "outputs": ["page"]}
    polish |= {"run": 'echo polish >>"$HOME/trace"; echo end >>"$ZOO_OUTPUT_PAGE"', "cache": True}
    pages.start_run(build_pages_spec(render={"gate": None}, stages={"polish": polish}))
    pages.merge_result()
    assert (pages.start_run().delivery.state, pages.trace) == ("empty", [])


def test_draft_of_whole_tree_reverts_nothing_on_base(pages):
    pages.start_run(build_code_spec(write={"cache": True}))
    pages.edit_gate({"code.txt": render_code(line2="run", line10="corrected")}, "write")
    pages.decide()
    pages.change_base({"code.txt": render_code(line20="base"), "docs/b.md": None, "other.txt": "x\n"})
    pages.start_run()
    assert pages.list_reviewed_changes("write") == ["code.txt", "-2", "+run", "-10", "+corrected"]
    pages.decide()
    assert (pages.run_git("diff", "--name-only", "main", "zoo/r2/result"), pages.verify_run("r2")) == ("code.txt", [])


def test_removed_item_takes_its_file_and_returns_with_its_correction(any_pages):
    any_pages.deliver_first_run()
    any_pages.change_base({"docs/a.md": None})
    assert (any_pages.start_run().status, any_pages.trace, any_pages.verify_run("r2")) == ("completed", [], [])
    any_pages.merge_result()
    assert [any_pages.read_file(path, "main") is None for path in (PAGE_A, PAGE_B)] == [True, False]
    any_pages.start_run()
    any_pages.change_base({PAGE_A: "A person's own file.\n"})
    assert any_pages.start_run().delivery.state == "empty"
    any_pages.change_base({PAGE_A: None, "docs/a.md": render_code()})
    assert (any_pages.start_run().status, any_pages.read_result(PAGE_A)) == (
        "completed",
        render_code(line5="corrected"),
    )


@pytest.mark.parametrize(
    ("foreach", "first_params", "second_params", "is_removed"),
    [
        ("params.list.split()", {"list": "docs/a.md docs/b.md"}, {"list": "docs/b.md"}, True),
        ("params.list.split()", {"list": "docs/a.md docs/b.md"}, {"list": "docs/b.md", "directory": "other"}, False),
        ("files(params.list)", {}, {"list": "docs/b.md"}, False),
        ("['docs/a.md'] if run.id == 'r1' else ['docs/b.md']", {}, {}, False),
    ],
    ids=["shorter_list", "other_paths", "narrowed_files", "list_from_run"],
)
def test_run_over_part_of_list_removes_nothing(pages, foreach, first_params, second_params, is_removed):
    spec = build_pages_spec(
        params={"list": {"type": "string", "default": "docs/*.md"}, "directory": {"type": "string", "default": "site"}},
        artifacts={"page": "{{ params.directory }}/{{ key }}.txt"},
        render={"foreach": foreach, "gate": None},
    )
    pages.start_run(spec, first_params)
    pages.merge_result()
    pages.start_run(spec, second_params)
    assert (pages.read_result(PAGE_A) is None) == is_removed


def test_file_that_is_edited_in_place_stays_when_its_item_leaves(pages):
    render = {"run": 'echo end >>"$ZOO_ITEM"', "gate": None}
    pages.start_run(build_pages_spec(artifacts={"page": "{{ item }}"}, render=render))
    pages.merge_result()
    pages.start_run(build_pages_spec(artifacts={"page": "{{ item }}"}, render=render | {"foreach": "files('docs/b*')"}))
    assert pages.read_result("docs/a.md") == render_code() + "end\n"
