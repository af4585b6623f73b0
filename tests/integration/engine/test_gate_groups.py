"""Tests gates with `group_by`."""

import pytest
from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.values import Note
from gitflow_zoo.errors import Refused
from tests.support.project import BOB
from tests.support.translation_specs import PAGES, TRANSLATE_SCRIPT, build_translation_spec, find_item

BY_LANGUAGE = {"group_by": "item.language"}


def start_run(project, spec, params=None, files=None):
    project.commit_files(PAGES | (files or {}))
    if project.run_git("remote"):
        project.run_git("push", "-q", "origin", "main")
    return project.run_spec(spec, params)


def list_group_pages(state, language):
    submissions = state.gates[f"translate/{language}"].submissions
    return sorted(state.tasks[task_id].item.value["page"].removeprefix("docs/en/") for task_id in submissions)


def build_list_spec(items, group_by):
    stage = {"foreach": items, "outputs": ["part"], "gate": "review", "run": 'echo x >"$ZOO_OUTPUT_PART"'}
    gates = {"review": {"group_by": group_by}}
    return {"artifacts": {"part": "parts/{{ key }}"}, "gates": gates, "stages": {"write": stage}}


def test_approval_releases_only_items_of_its_group(forge_project):
    spec = build_translation_spec(BY_LANGUAGE)
    foreach = spec["stages"]["translate"]["foreach"]
    spec["stages"]["check"] = {"foreach": foreach, "inputs": ["translation"], "run": "true"}
    state = start_run(forge_project, spec)
    assert [list_group_pages(state, language) for language in ("de", "fr")] == [["a.md", "guide/b.md"]] * 2
    assert "+++ b/docs/fr" not in forge_project.run_cli("diff", "r1", "translate/de").stdout
    state = forge_project.send_command("approve", "translate/de")
    assert [find_item(state, "a.md", language, "check").status for language in ("de", "fr")] == ["done", "pending"]
    assert (forge_project.read_file("docs/de/a.md"), forge_project.read_file("docs/fr/a.md")) == ("A\n", None)
    gate = forge_project.get_status_report()["tasks"][find_item(state, "a.md", "fr").id]["gate"]
    assert (gate["id"], gate["branch"]) == ("translate/fr", "zoo/r1/gate/translate/fr")
    assert "approve r1 translate/fr" in forge_project.run_cli("status", "r1").stdout
    forge_project.run_cli("approve", "r1")
    assert (forge_project.read_state().status, forge_project.verify_run()) == ("completed", [])


def test_group_opens_while_another_is_still_working(project):
    wait_for_gate = f"until git -C {project.root} rev-parse -q --verify zoo/r1/gate/translate/de; do sleep 0.05; done"
    script = f'case "$ZOO_KEY" in *-fr) {wait_for_gate};; esac; {TRANSLATE_SCRIPT}'
    state = start_run(project, build_translation_spec(BY_LANGUAGE, run=script, timeout="20s", sandbox="none"))
    assert list(state.gates) == ["translate/de", "translate/fr"]


def test_line_comment_redoes_only_item_that_wrote_file(project):
    start_run(project, build_translation_spec(BY_LANGUAGE))
    state = project.send_command("reject", "translate/de", comments=[Note(text="Typo.", path="docs/de/a.md", line=1)])
    assert project.trace[4:] == ["docs/de/a.md"]
    assert {gate: review.round for gate, review in state.gates.items()} == {"translate/de": 2, "translate/fr": 1}
    project.send_command("reject", "translate/fr", "All of it.")
    assert sorted(project.trace[5:]) == ["docs/fr/a.md", "docs/fr/guide/b.md"]
    with pytest.raises(Refused, match="All items of translate/de share one gate"):
        project.send_command("approve", find_item(state, "a.md", "de").id)


def test_denied_group_can_be_rerun_alone(project):
    start_run(project, build_translation_spec(BY_LANGUAGE))
    project.send_command("approve", "translate/fr")
    assert project.send_command("deny", "translate/de").status == "failed"
    state = project.send_command("rerun", "translate/de")
    assert sorted(project.trace[4:]) == ["docs/de/a.md", "docs/de/guide/b.md"]
    assert [review.branch for review in state.gates.values()] == ["zoo/r1/gate/translate/de.2"]


def test_edit_and_vote_survive_base_update(project):
    start_run(project, build_translation_spec(BY_LANGUAGE | {"quorum": 2}))
    project.commit_files({"docs/de/a.md": "Edited\n"}, "zoo/r1/gate/translate/de")
    project.send_command("approve", "translate/de")
    project.commit_files({"docs/en/a.md": "A2\n"})
    project.send_command("update")
    state = project.send_command("approve", "translate/de", by=BOB)
    assert (list(state.gates), len(project.trace)) == (["translate/fr"], 4)
    assert (project.read_file("docs/de/a.md"), project.verify_run()) == ("Edited\n", [])


def test_each_group_has_its_own_timeout(project):
    start_run(project, build_translation_spec(BY_LANGUAGE | {"timeout": "2h", "on_deny": "skip"}))
    project.clock.advance(minutes=60)
    project.send_command("reject", "translate/de", "Again.")
    project.clock.advance(minutes=61)
    state = project.sync_run()
    assert (list(state.gates), find_item(state, "a.md", "fr").status) == (["translate/de"], "skipped")


def test_agent_decides_each_group_and_leaves_undecided_one_to_person(project):
    command = """case "$ZOO_INPUT_TRANSLATION" in *fr/*) exit 1;; esac; echo '{"decision": "approve"}'"""
    project.write_files({"zoo.yml": f"agents:\n  a:\n    sandbox: none\n    command: |\n      {command}\n"})
    state = start_run(
        project, build_translation_spec(BY_LANGUAGE | {"approver": "critic"}) | {"roles": {"critic": "agent"}}
    )
    approvals = [(event.gate, len(event.outputs)) for event in state.events if isinstance(event, ev.GateApproved)]
    assert (approvals, list(state.gates), project.verify_run()) == ([("translate/de", 2)], ["translate/fr"], [])


def test_items_join_and_leave_open_groups(project):
    start_run(project, build_translation_spec(BY_LANGUAGE))
    project.commit_files({"docs/en/guide/b.md": None, "docs/en/c.md": "C\n"})
    state = project.send_command("rerun", "translate/docs/en/a.md-de", base="HEAD", params={"languages": "de,it"})
    assert {gate: list_group_pages(state, gate[-2:]) for gate in state.gates} == {
        "translate/de": ["a.md", "c.md"],
        "translate/it": ["a.md", "c.md"],
    }
    assert state.reviews_by_branch["zoo/r1/gate/translate/fr"].outcome == "closed"
    assert project.read_file("docs/de/guide/b.md", "zoo/r1/gate/translate/de") is None


def test_new_item_of_approved_group_is_reviewed_alone(project):
    start_run(project, build_translation_spec(BY_LANGUAGE) | {"concurrency": 1})
    project.send_command("approve", all_items=True)
    project.commit_files({"docs/en/0.md": "0\n"})
    state = project.send_command("rerun", "translate/docs/en/a.md-de", base="HEAD")
    assert [list_group_pages(state, language) for language in ("de", "fr")] == [["0.md", "a.md"], ["0.md"]]


@pytest.mark.parametrize(
    ("old_gate", "new_gate", "expected_gate_count"),
    [
        (BY_LANGUAGE, {"group_by": "item.page"}, 2),
        (BY_LANGUAGE, {"per_item": True}, 4),
        ({"per_item": True}, BY_LANGUAGE, 2),
        (BY_LANGUAGE, {}, 1),
        ({}, BY_LANGUAGE, 2),
    ],
)
def test_regrouping_moves_items_without_redoing_them(project, old_gate, new_gate, expected_gate_count):
    old_gates = set(start_run(project, build_translation_spec(old_gate)).gates)
    project.write_spec(build_translation_spec(new_gate))
    state = project.send_command("rerun", "translate/docs/en/a.md-de", spec="flow")
    assert (len(state.gates), old_gates & set(state.gates), len(project.trace)) == (expected_gate_count, set(), 5)
    assert project.send_command("approve", all_items=True).status == "completed"
    assert project.verify_run() == []


def test_any_value_gives_distinct_valid_branch(project):
    values = ["a b", "a/b", "..", "x.lock", "", "DE", "de", "de.2", "@{", "1", 7, "é" * 300]
    state = project.run_spec(build_list_spec([{"group": value} for value in values], "item.group"))
    branches = project.run_git("branch", "--list", "zoo/r1/gate/*").casefold().split()
    assert len(set(branches)) == len(values)
    assert {"write/de", "write/de.2"} < set(state.gates)
    assert "write/1" not in state.gates, "that is the id of the first item, which is in another group"
    assert project.send_command("approve", all_items=True).status == "completed"


def test_group_of_one_item_may_have_its_name(project):
    assert sorted(project.run_spec(build_list_spec(["a", "b"], "key")).gates) == ["write/a", "write/b"]
    assert project.send_command("reject", "write/a", "Again.").gates["write/a"].round == 2
    assert list(project.send_command("approve", "write/a").gates) == ["write/b"]


def test_value_that_is_no_scalar_fails_stage(project):
    reason = project.run_spec(build_list_spec([{"tags": []}], "item.tags")).tasks["write"].reason
    assert reason == "`group_by: item.tags` must give text or a number, but gives []"


def test_pull_request_of_each_group_goes_to_its_code_owners(github_project, fake_github):
    spec = build_translation_spec(BY_LANGUAGE | {"approver": "owners"})
    spec["roles"] = {"owners": {"kind": "human", "members": "codeowners"}}
    start_run(github_project, spec, files={"CODEOWNERS": "/docs/de/ @bob\n/docs/fr/ @carol\n"})
    german, french = (fake_github.get_pull(f"zoo/r1/gate/translate/{language}") for language in ("de", "fr"))
    assert german.title.startswith("Review: translate: de (")
    assert "docs/de/guide/b.md" in german.body and "docs/en/guide/b.md" in german.body and "docs/fr" not in german.body
    fake_github.bob.post_comment(french, "/zoo approve")
    fake_github.bob.merge(german)
    assert list(github_project.sync_run().gates) == ["translate/fr"]
    fake_github.carol.request_changes(french, "", [{"path": "docs/fr/a.md", "line": 1, "body": "Typo."}])
    assert github_project.sync_run().gates["translate/fr"].round == 2
    assert github_project.trace[4:] == ["docs/fr/a.md"]
    assert github_project.send_command("approve", "translate/fr", by="carol").status == "completed"
    assert github_project.verify_run() == []


def test_comment_on_tracking_issue_names_group(github_project, fake_github):
    start_run(github_project, build_translation_spec(BY_LANGUAGE))
    fake_github.bob.post_comment(fake_github.issues[0], "/zoo reject translate/DE Too formal.")
    state = github_project.sync_run()
    assert sorted(github_project.trace[4:]) == ["docs/de/a.md", "docs/de/guide/b.md"]
    assert "Too formal." in find_item(state, "a.md", "de").notes[0].text


def test_approval_of_one_group_does_not_verify_another(github_project, fake_github):
    start_run(github_project, build_translation_spec(BY_LANGUAGE))
    fake_github.bob.post_comment(fake_github.issues[0], "/zoo approve translate/de")
    state = github_project.sync_run()
    approval = find_item(state, "a.md", "de").approval
    with github_project.open_zoo() as zoo:
        forge = zoo.run_repository.find_run("r1").forge
        assert forge.verify_approval(state, approval, lambda *_: True) is None
        assert "another gate" in forge.verify_approval(state, replace(approval, gate="translate/fr"), lambda *_: True)


def test_group_opens_if_its_last_item_keeps_its_approval(project):
    spec = build_translation_spec(BY_LANGUAGE)
    foreach = spec["stages"]["translate"]["foreach"]
    slow_stage = {"foreach": foreach, "run": 'case "$ZOO_KEY" in *guide*) sleep 1;; esac'}
    spec["stages"]["translate"]["depends_on"] = ["lint"]
    spec["stages"]["lint"] = slow_stage
    start_run(project, spec, {"languages": "de"})
    project.send_command("approve")
    project.commit_files({"docs/en/a.md": "A2\n"})
    state = project.send_command("rerun", "lint", base="HEAD")
    assert list_group_pages(state, "de") == ["a.md"]
