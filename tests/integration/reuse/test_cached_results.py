"""Tests of what a cached stage redoes, and what its reviewers see."""

import pytest

from gitflow_zoo.core.trigger_event import TriggerEvent
from tests.fakes.messages_api import (
    extract_request_text,
    make_edit_call,
    make_model_response,
    make_report_call,
    make_write_call,
)
from tests.support.code_project import render_code
from tests.support.pages_project import AGENT_STAGE, PAGE_A, PAGE_B, build_pages_spec
from tests.support.triggered_runs import start_triggered_run, supersede_run

CORRECTED_PAGE = render_code(line5="corrected")
GATE_ONLY_STAGE = {"gate": "review", "inputs": ["page"]}
ITEM_GATE_STAGE = GATE_ONLY_STAGE | {"foreach": "files('docs/*.md')", "key": "item[5:-3]"}


@pytest.mark.parametrize("method", ["merge", None])
def test_unchanged_run_does_no_work_and_asks_for_no_review(any_pages, method):
    any_pages.deliver_first_run(method=method)
    state = any_pages.start_run()
    assert (any_pages.trace, state.status, state.reviews_by_branch) == ([], "completed", {})
    assert (any_pages.read_result(PAGE_A), state.delivery.state) == (CORRECTED_PAGE, "empty" if method else "open")
    tasks = any_pages.get_status_report("r2")["tasks"]
    assert [task["reused_from"] for task in tasks.values()] == ["r1"] * 3
    assert (any_pages.get_status_report("r1")["tasks"]["render/a"]["reused_from"], any_pages.verify_run("r2")) == (
        None,
        [],
    )
    refs = any_pages.dump_refs()
    any_pages.sync_run("r2")
    assert any_pages.dump_refs() == refs


@pytest.mark.parametrize("method", ["squash", None])
def test_changed_item_keeps_correction_and_reviewer_sees_only_difference(any_pages, method):
    any_pages.deliver_first_run(method=method)
    any_pages.change_base({"docs/a.md": render_code(line20="new")})
    any_pages.start_run()
    assert (any_pages.trace, any_pages.list_reviewed_changes()) == (["a"], [PAGE_A, "-20", "+new"])
    if any_pages.github:
        assert "since the approval in `r1`" in any_pages.github.get_pull("zoo/r2/gate/render").body
    assert "+corrected" not in any_pages.run_cli("diff", "r2").stdout
    assert any_pages.decide().status == "completed"
    assert (any_pages.read_result(PAGE_A), any_pages.verify_run("r2")) == (
        render_code(line5="corrected", line20="new"),
        [],
    )
    assert (any_pages.start_run().status, any_pages.trace, any_pages.verify_run("r3")) == ("completed", [], [])


@pytest.mark.parametrize("gate_stage", [GATE_ONLY_STAGE, ITEM_GATE_STAGE], ids=["collection", "items"])
def test_gate_only_stage_carries_edits_and_approvals(pages, gate_stage):
    pages.start_run(build_pages_spec(render={"gate": None}, stages={"check": gate_stage}))
    pages.edit_gate({PAGE_A: CORRECTED_PAGE}, "check")
    pages.decide()
    pages.merge_result()
    assert (pages.start_run().status, pages.trace) == ("completed", [])
    pages.change_base({"docs/a.md": render_code(line20="new"), "docs/b.md": None, "docs/c.md": "c\n"})
    pages.start_run()
    assert pages.list_reviewed_changes("check") == [PAGE_A, "-20", "+new", "site/c.txt", "+c"]
    pages.decide()
    assert (pages.read_result(PAGE_A), pages.read_result(PAGE_B)) == (
        render_code(line5="corrected", line20="new"),
        None,
    )
    assert pages.verify_run("r3") == []


def test_agent_starts_from_accepted_version_with_notes_and_diffs(pages, fake_model):
    pages.environ |= fake_model.environ
    pages.change_base({"docs/b.md": None})
    fake_model.script = [
        make_model_response(make_write_call("page", "Hallo\nDu\n", summary="Translate")),
        make_model_response(make_edit_call(PAGE_A, "Du", "Sie"), make_report_call("Formal", done=[1])),
        make_model_response(make_edit_call(PAGE_A, "Sie", "Sie\nNeu"), make_report_call("Add a line")),
    ]
    pages.start_run(build_pages_spec(render=AGENT_STAGE, roles={"writer": {"kind": "agent"}}))
    pages.decide("reject", text="Use the formal address.")
    pages.edit_gate({PAGE_A: "Guten Tag\nSie\n"})
    pages.decide()
    assert (pages.start_run().status, len(fake_model.requests)) == ("completed", 2)
    pages.change_base({"docs/a.md": render_code(line20="new")})
    pages.start_run()
    prompt = extract_request_text(fake_model.requests[2])
    expected_texts = [
        "Guten Tag\nSie",
        "-20\n+new",
        "-Hallo\n+Guten Tag",
        "(dealt with, by alice@example.com)\nUse the formal",
    ]
    assert [text for text in expected_texts if text not in prompt] == []
    assert (len(fake_model.requests), pages.list_reviewed_changes()) == (3, [PAGE_A, "+Neu"])
    pages.decide()
    pages.write_files({"zoo.yml": "agents: {other: {model: claude-haiku-5-5}}\n"})
    fake_model.script = [make_model_response(make_edit_call(PAGE_A, "Neu", "Alt"), make_report_call("Reword"))]
    assert (pages.start_run().status, len(fake_model.requests)) == ("waiting_gate", 4)


def test_correction_survives_return_to_earlier_input(pages):
    pages.start_run()
    pages.decide()
    pages.change_base({"docs/a.md": render_code(line20="new")})
    pages.start_run()
    pages.edit_gate({PAGE_A: render_code(line5="corrected", line20="new")})
    pages.decide()
    pages.merge_result()
    pages.change_base({"docs/a.md": render_code()})
    pages.start_run()
    assert pages.list_reviewed_changes() == [PAGE_A, "-new", "+20"]


def test_correction_survives_overlapping_run(pages):
    pages.start_run()
    pages.deliver_first_run(method=None)
    pages.send_command("approve", run="r1")
    pages.merge_result(run_id="r1")
    assert (pages.start_run().status, pages.trace, pages.read_result(PAGE_A)) == ("completed", [], CORRECTED_PAGE)


def test_each_param_value_keeps_its_result(pages):
    spec = build_pages_spec(params={"tone": {"type": "string"}}, render={"gate": None})
    traces = []
    for tone in ("plain", "formal", "plain", "formal"):
        pages.start_run(spec, {"tone": tone})
        traces.append(sorted(pages.trace))
    assert traces == [["a", "b"], ["a", "b"], [], []]


def test_changed_script_of_spec_invalidates_result(pages):
    pages.change_base({"specs/flow/render.sh": 'echo run >>"$HOME/trace"; echo 1 >"$ZOO_OUTPUT_PAGE"'})
    pages.start_run(build_pages_spec(render={"gate": None, "run": "sh specs/flow/render.sh"}))
    pages.change_base({"specs/flow/render.sh": 'echo 2 >"$ZOO_OUTPUT_PAGE"'})
    pages.start_run()
    assert pages.read_result(PAGE_A) == "2\n"


def test_no_cache_redoes_everything_and_later_runs_reuse_that(pages):
    pages.deliver_first_run()
    pages.run_count += 1
    pages.run_cli("run", "flow", "--id", "r2", "--no-cache")
    assert pages.list_reviewed_changes() == [PAGE_A, "-corrected", "+5"]
    pages.decide()
    assert (pages.start_run().tasks["render/a"].reused_from, pages.read_result(PAGE_A)) == ("r2", render_code())


def test_push_reuses_manual_run_and_supersession_redoes_only_its_item(pages):
    pages.deliver_first_run()
    pages.change_base({"docs/a.md": render_code(line20="new")})
    (pages.home / "trace").write_text("")
    pages.run_count += 1
    start_triggered_run(pages, TriggerEvent(type="push", actor="bob", text="Edit", paths=("docs/a.md",)), run="r2")
    commit = pages.commit_files({"docs/b.md": None, "docs/c.md": "c\n"})
    supersede_run(pages, commit, ["docs/b.md", "docs/c.md"], run="r2")
    pages.sync_run("r2")
    assert (pages.decide().status, pages.trace, pages.read_result(PAGE_B)) == ("completed", ["a", "c"], None)
    assert (pages.verify_run("r2"), pages.start_run().status, pages.trace) == ([], "completed", [])


def test_correction_survives_update_that_changes_inputs(pages):
    artifacts = {"page": "site/{{ key }}.txt", "style": "style.txt"}
    pages.change_base({"style.txt": "1\n"})
    pages.start_run(build_pages_spec(artifacts=artifacts, render={"inputs": ["style"]}))
    pages.edit_gate({PAGE_A: CORRECTED_PAGE})
    pages.change_base({"style.txt": "2\n"})
    pages.decide("update")
    pages.decide()
    pages.change_base({"style.txt": "1\n"})
    assert pages.start_run().status == "waiting_gate"
    assert pages.read_file(PAGE_A, "zoo/r2/gate/render") == CORRECTED_PAGE


def test_refused_cache_push_does_not_stop_run_and_next_sync_stores_results(github_pages, fake_github):
    hook = fake_github.path / "hooks/update"
    hook.write_text('#!/bin/sh\ncase "$1" in */cache.d/*) exit 1;; esac\n')
    hook.chmod(0o755)
    github_pages.start_run()
    assert github_pages.decide().status == "completed"
    hook.unlink()
    github_pages.run_cli("sync")
    assert github_pages.start_run().status == "completed"
    assert "2 tasks approved by alice in r1" in fake_github.get_pull("zoo/r2/result").body


def test_runs_that_store_results_concurrently_keep_both(github_pages, fake_github):
    github_pages.start_run(build_pages_spec(render={"foreach": "files('docs/a.md')"}))
    github_pages.start_run(build_pages_spec(render={"foreach": "files('docs/b.md')"}))
    github_pages.send_command("approve", run="r1")
    cache_ref = "refs/heads/zoo/cache.d/github/flow"
    concurrent_tip = fake_github.repository.run_git("rev-parse", cache_ref)
    fake_github.repository.run_git("update-ref", "-d", cache_ref)
    hook = fake_github.path / "hooks/update"
    hook.write_text(f'#!/bin/sh\n[ "$1" = {cache_ref} ] || exit 0\nrm "$0"\ngit update-ref "$1" {concurrent_tip}\n')
    hook.chmod(0o755)
    github_pages.decide()
    assert (hook.exists(), github_pages.start_run(build_pages_spec()).status, github_pages.trace) == (
        False,
        "completed",
        [],
    )


def test_cleanup_follows_every_failure(pages):
    stages = {"work": {"run": "false", "on_failure": "undo"}, "undo": {"run": 'echo undo >>"$HOME/trace"'}}
    for _ in range(2):
        assert (pages.start_run({"defaults": {"cache": True}, "stages": stages}).status, pages.trace) == (
            "failed",
            ["undo"],
        )


def test_damaged_index_is_reported_and_no_cache_does_without_it(pages):
    pages.deliver_first_run()
    pages.commit_files({"stages/render/index.json": "[1"}, "zoo/cache.d/local/flow")
    assert (
        "index.json on zoo/cache.d/local/flow cannot be read"
        in pages.run_cli("run", "flow", expected_exit_code=2).stderr
    )
    pages.run_cli("run", "flow", "--no-cache")


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ({"run": "true", "once": True}, "runs `once`, so it cannot be cached"),
        ({"role": "reader", "prompt": "Read."}, "has forge_read"),
        ({"post": "comment", "inputs": ["page"]}, "`cache` does not apply to a `post` stage"),
    ],
)
def test_stage_with_side_effects_is_never_cached(pages, stage, message):
    roles = {"reader": {"kind": "agent", "capabilities": ["forge_read"]}}
    spec = {"artifacts": {"page": "README.md"}, "roles": roles}
    pages.write_spec(spec | {"stages": {"last": stage | {"cache": True}}})
    assert message in pages.run_cli("check", "flow", expected_exit_code=2).stderr
    pages.write_spec(spec | {"defaults": {"cache": True}, "stages": {"first": {"run": "true"}, "last": stage}})
    with pages.open_zoo() as zoo:
        assert [stage.cache for stage in zoo.load("flow").stages.values()] == [True, False]
