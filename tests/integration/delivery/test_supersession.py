"""Tests that a newer push moves an open run, and that only the work that it affects is redone and reviewed again."""

import pytest

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.trigger_event import PullRequestContext, TriggerEvent
from gitflow_zoo.engine.pending_work import has_unfinished_work
from gitflow_zoo.scaffold.hook_installer import install_hooks
from tests.fakes.messages_api import extract_request_text, make_edit_call, make_model_response, make_report_call
from tests.support.code_project import GATE_BRANCH, RESULT_BRANCH, WRITE_SCRIPT, build_code_spec, render_code
from tests.support.project import get_task_statuses, wait_until
from tests.support.triggered_runs import start_triggered_run, supersede_run

PAGE_SPEC = {
    "artifacts": {"page": "out/{{ key }}"},
    "gates": {"review": {"per_item": True}},
    "stages": {
        "copy": {
            "foreach": "run.event.paths",
            "run": 'echo "$ZOO_ITEM" >>"$HOME/trace"; head -1 "$ZOO_ITEM" >"$ZOO_OUTPUT_PAGE"',
            "outputs": ["page"],
            "gate": "review",
        }
    },
}
COPY_STAGE = {"run": 'echo write >>"$HOME/trace"; cp a b', "inputs": ["source"], "outputs": ["copy"], "gate": "review"}


def build_copy_spec(gate=None, **stages):
    """Return a spec whose gated command `write` copies the base's file `a` to `b`."""
    return {
        "artifacts": {"source": "a", "copy": "b"},
        "gates": {"review": gate or {}},
        "stages": {"write": COPY_STAGE} | stages,
    }


def start_run(code, spec, files=None, **options):
    if files:
        code.commit_to("main", files)
    code.write_spec(spec)
    return start_triggered_run(code, TriggerEvent(type="push", paths=tuple(files or ())), **options)


def push_and_sync(code, files):
    assert supersede_run(code, code.commit_to("main", files), files)
    return code.sync_run()


def create_job_checkout(code, name="job"):
    """Return a shallow clone in which the engine behaves as in an Actions job."""
    clone = code.create_clone(name, "--depth=1", source=f"file://{code.github.path}")
    clone.environ |= code.github.build_environ() | {"GITHUB_ACTIONS": "true"}
    return clone


def reset_main(code, commit):
    if code.github:
        code.run_git("fetch", "-q", "origin", "main")
        code.run_git("push", "-q", "--force", "origin", f"{commit}:main")
        code.github.process_pushes()
    else:
        code.run_git("reset", "-q", "--hard", commit)


def test_push_redoes_only_items_whose_file_changed(code):
    start_run(code, PAGE_SPEC, {"a": "a\n", "b": "b\n", "c": "c\n"})
    for name in "ab":
        code.send_command("approve", f"copy/{name}")
    state = push_and_sync(code, {"b": "new b\n", "d": "d\n"})
    assert (state.trigger_event.paths, sorted(code.trace)) == (("a", "b", "c", "d"), list("abbcd"))
    assert [task.status for task in state.tasks if task.item] == ["done", "waiting", "waiting", "waiting"]
    for name in "bcd":
        state = code.send_command("approve", f"copy/{name}")
    assert (state.status, code.verify_run()) == ("completed", [])
    assert code.read_file("out/b", RESULT_BRANCH) == "new b\n"


def test_approval_stands_if_redone_task_has_same_result(code):
    start_run(code, PAGE_SPEC, {"a": "a\n", "b": "b\n"})
    code.send_command("approve", "copy/a")
    for text in ("a\nmore\n", "a\neven more\n"):
        state = push_and_sync(code, {"a": text})
    assert (sorted(code.trace), list(state.gates)) == (list("aaab"), ["copy/b"])
    assert (state.tasks["copy/a"].is_approved, code.verify_run()) == (True, [])


@pytest.mark.parametrize(
    ("files", "expected_status", "attempt_count"),
    [({"other": "x\n"}, "completed", 1), ({"a": "new\n"}, "waiting_gate", 2)],
    ids=["unaffected", "changed"],
)
def test_vote_counts_only_while_its_content_is_unchanged(code, files, expected_status, attempt_count):
    start_run(code, build_copy_spec({"quorum": 2}), {"a": "old\n"})
    code.send_command("approve", by="bob")
    push_and_sync(code, files)
    assert (code.send_command("approve").status, len(code.trace)) == (expected_status, attempt_count)
    assert code.verify_run() == []


def test_edit_and_vote_survive_redo_with_same_result(code):
    start_run(code, build_code_spec(gate={"quorum": 2}))
    code.commit_to(GATE_BRANCH, {"code.txt": render_code(line2="run", line10="edit")})
    code.send_command("approve", by="bob")
    push_and_sync(code, {"code.txt": render_code(line20="main")})
    assert (code.send_command("approve").status, code.trace, code.verify_run()) == ("completed", ["write"] * 2, [])
    assert code.merge_delivery() == render_code(line2="run", line10="edit", line20="main")


def test_gate_only_stage_after_loop_keeps_approval_and_edit(code):
    spec = build_code_spec(
        stages={
            "test": {"run": 'echo test >>"$HOME/trace"', "inputs": ["code"], "loop": {"to": "write", "max": 2}},
            "review": {"depends_on": ["test"], "inputs": ["code"], "gate": "review"},
        }
    )
    del spec["stages"]["write"]["gate"]
    start_run(code, spec)
    code.commit_to("zoo/r1/gate/review", {"code.txt": render_code(line2="run", line10="edit")})
    code.send_command("approve")
    state = push_and_sync(code, {"code.txt": render_code(line20="main")})
    assert (state.status, code.trace, code.verify_run()) == ("completed", ["write", "test"] * 2, [])
    assert code.merge_delivery() == render_code(line2="run", line10="edit", line20="main")


def test_review_of_commit_from_before_push_is_refused_after_move(github_code, fake_github):
    old_head = start_run(github_code, build_copy_spec(), {"a": "old\n"}).gates["write"].head
    push_and_sync(github_code, {"a": "new\n"})
    fake_github.bob.submit_review(fake_github.get_pull(GATE_BRANCH), "/zoo approve", commit=old_head)
    state = github_code.sync_run()
    [refusal] = [event.reason for event in state.events if isinstance(event, ev.SignalIgnored)]
    assert (state.status, "inputs of write have changed" in refusal) == ("waiting_gate", True)


def test_merge_just_before_move_does_not_release_changed_content(github_code, fake_github):
    ship = {"run": 'echo ship >>"$HOME/trace"', "inputs": ["copy"], "once": True}
    start_run(github_code, build_copy_spec(ship=ship), {"a": "old\n"})
    fake_github.bob.merge(fake_github.get_pull(GATE_BRANCH))
    state = push_and_sync(github_code, {"a": "new\n"})
    assert (state.status, github_code.trace, github_code.verify_run()) == ("waiting_gate", ["write"] * 2, [])


def test_commit_from_before_push_cannot_be_merged_as_approval(local_code):
    old_head = start_run(local_code, PAGE_SPEC, {"a": "old\n"}).gates["copy/a"].head
    push_and_sync(local_code, {"a": "new\n"})
    local_code.merge_gate_branch(old_head, "--no-ff")
    assert get_task_statuses(local_code.sync_run())["copy/a"] == "waiting"


def test_gate_on_base_content_opens_again(local_code):
    spec = build_copy_spec()
    spec["stages"] = {
        "allow": {"inputs": ["source"], "gate": "review"},
        "write": COPY_STAGE | {"depends_on": ["allow"]},
    }
    start_run(local_code, spec, {"a": "old\n"})
    local_code.send_command("approve")
    state = push_and_sync(local_code, {"a": "new\n"})
    assert (get_task_statuses(state), local_code.trace) == ({"allow": "waiting", "write": "pending"}, ["write"])


def test_agent_revises_its_draft_with_edit_and_earlier_note(local_code, fake_model):
    local_code.environ.update(fake_model.environ)
    edits = [("\n2\n", "\nrun\n", []), ("\n5\n", "\nnoted\n", [1]), ("\n28\n", "\nthird\n", [2])]
    for old, new, done in edits:
        calls = make_edit_call("code.txt", old, new), make_report_call("Done.", done=done)
        fake_model.script += [make_model_response(*calls), make_model_response()]
    spec = build_code_spec(roles={"coder": {"kind": "agent", "capabilities": ["file_read", "file_write"]}})
    spec["stages"]["write"] = {
        "role": "coder",
        "prompt": "Edit.",
        "inputs": ["code"],
        "outputs": ["code"],
        "gate": "review",
    }
    start_run(local_code, spec)
    local_code.send_command("reject", text="Mind line five.")
    local_code.commit_to(GATE_BRANCH, {"code.txt": render_code(line2="run", line5="noted", line10="edit")})
    push_and_sync(local_code, {"code.txt": render_code(line20="main")})
    prompt = extract_request_text(fake_model.requests[-2])
    assert ("Mind line five." in prompt, "which changes code.txt" in prompt) == (True, True)
    expected_code = render_code(line2="run", line5="noted", line10="edit", line20="main", line28="third")
    assert local_code.read_file("code.txt", GATE_BRANCH) == expected_code


@pytest.mark.parametrize(
    ("keys", "expected_round"),
    [
        ({}, 2),
        ({"checkout": False}, 1),
        ({"checkout": False, "prompt": "{{ run.event.type }}"}, 1),
        ({"checkout": False, "prompt": "{{ run.event.paths }}"}, 2),
    ],
)
def test_agent_is_redone_if_it_has_checkout_or_its_prompt_changes(local_code, keys, expected_round):
    local_code.write_files({"zoo.yml": "agents: {fixed: {command: 'echo text >b', sandbox: process}}"})
    spec = build_copy_spec() | {"roles": {"writer": {"kind": "agent"}}}
    spec["stages"]["write"] = {
        "role": "writer",
        "prompt": "Go.",
        "inputs": ["source"],
        "outputs": ["copy"],
        "gate": "review",
    } | keys
    start_run(local_code, spec, {"a": "old\n"})
    task = push_and_sync(local_code, {"other": "x\n"}).tasks["write"]
    assert (task.status, task.round) == ("waiting", expected_round)


def test_condition_and_check_are_evaluated_again_but_once_task_is_not_repeated(local_code):
    def build_stage(name, **keys):
        return {"run": f'echo {name} >>"$HOME/trace"', "inputs": ["source"]} | keys

    spec = build_copy_spec(
        deploy=build_stage("deploy", once=True, inputs=[]),
        check=build_stage("check", idempotent=True),
        extra=build_stage("extra", when="'other' in run.event.paths"),
    )
    start_run(local_code, spec, {"a": "old\n"})
    state = push_and_sync(local_code, {"other": "x\n"})
    assert sorted(local_code.trace) == ["check", "check", "deploy", "extra", "write"]
    assert state.tasks["deploy"].is_outdated


def test_command_of_pull_request_is_redone_with_new_pull(local_code):
    local_code.commit_to("main", {"a": "old\n"})
    local_code.run_git("branch", "topic")
    local_code.write_spec(build_copy_spec())
    start_triggered_run(local_code, None, PullRequestContext(number=1, branch="topic", head=""))
    pull = PullRequestContext(number=1, branch="topic", head=local_code.commit_to("topic", {"other": "x\n"}))
    assert supersede_run(local_code, pull.head, ["other"], pull)
    assert (local_code.sync_run().pull, local_code.trace) == (pull, ["write"] * 2)


def test_inputs_that_update_has_merged_still_count_as_changed(local_code):
    start_run(local_code, build_copy_spec(), {"a": "old\n"})
    commit = local_code.commit_to("main", {"a": "new\n"})
    tip = local_code.commit_to("main", {"other": "x\n"})
    local_code.send_command("update")
    assert supersede_run(local_code, commit, ["a"])
    assert (local_code.sync_run().plan.base, local_code.read_file("b", GATE_BRANCH)) == (tip, "new\n")


def test_two_pushes_before_sync_make_one_move_and_repeated_events_write_nothing(code):
    first_base = start_run(code, PAGE_SPEC, {"a": "a\n"}).plan.base
    commits = {name: code.commit_to("main", {name: "x\n"}) for name in "bc"}
    assert all(supersede_run(code, commit, [name]) for name, commit in commits.items())
    state = code.sync_run()
    assert (state.plan.base, state.trigger_event.paths, len(state.base_moves)) == (commits["c"], ("a", "b", "c"), 1)
    assert all(supersede_run(code, commit, [name]) for name, commit in (commits | {"a": first_base}).items())
    assert code.sync_run().seq == state.seq


def test_late_event_adds_its_paths_and_keeps_base(local_code):
    start_run(local_code, PAGE_SPEC, {"a": "a\n"})
    late_commit = local_code.commit_to("main", {"b": "b\n"})
    base = push_and_sync(local_code, {"c": "c\n"}).plan.base
    assert supersede_run(local_code, late_commit, ["b"])
    assert (local_code.sync_run().plan.base, local_code.trace) == (base, ["a", "c", "b"])


@pytest.mark.parametrize("is_completed", [False, True], ids=["at_gate", "delivered"])
@pytest.mark.parametrize("is_rewind", [False, True], ids=["rewrite", "rewind"])
def test_force_push_leaves_discarded_commit_out_of_result(code, is_completed, is_rewind):
    commit = code.commit_to("main", {"kept": "x\n"})
    discarded_commit = start_run(code, build_code_spec(), {"discarded": "x\n"}).plan.base
    if is_completed:
        code.send_command("approve")
    reset_main(code, commit)
    assert supersede_run(code, commit if is_rewind else code.commit_to("main", {"new": "x\n"}))
    assert supersede_run(code, discarded_commit, ["discarded"])
    state = code.sync_run() if is_completed else (code.sync_run() and code.send_command("approve"))
    assert (state.status, state.trigger_event.paths, code.verify_run()) == ("completed", (), [])
    assert (discarded_commit in code.run_git("rev-list", state.delivery.head)) == is_completed
    assert (code.merge_delivery(), code.read_file("discarded", "main")) == (render_code(line2="run"), None)


def test_conflict_with_approved_work_returns_to_task_and_gate(code):
    start_run(code, build_code_spec())
    code.send_command("approve")
    state = push_and_sync(code, {"code.txt": render_code(line2="main")})
    assert (state.status, "This conflicts with a change" in code.last_notes) == ("waiting_gate", True)
    assert (code.send_command("approve").delivery.state, code.verify_run()) == ("open", [])
    assert code.merge_delivery() == render_code(line2="run")


def test_run_that_cannot_move_is_cancelled_with_reason(github_code, fake_github):
    start_run(github_code, build_code_spec(write={"once": True}))
    commit = github_code.commit_to("main", {"code.txt": render_code(line2="main")})
    assert [supersede_run(github_code, commit) for _ in range(2)] == [False, False]
    assert (github_code.read_state().status, fake_github.get_pull(GATE_BRANCH).state) == ("cancelled", "closed")
    assert sum("write runs only once" in comment.body for comment in fake_github.issues[0].comments) == 1


def test_lock_that_arrives_after_request_cancels_run(github_code, fake_github):
    start_run(github_code, build_code_spec(gate={"lock": True}))
    fake_github.bob.merge(fake_github.get_pull(GATE_BRANCH))
    state = push_and_sync(github_code, {"code.txt": render_code(line2="main")})
    assert (state.status, state.delivery) == ("cancelled", None)
    assert any("write is locked" in comment.body for comment in fake_github.issues[0].comments)


@pytest.mark.parametrize("ending", ["merge", "close", "deny", "cancel"])
def test_ended_run_is_left_unchanged(github_code, fake_github, ending):
    start_run(github_code, build_code_spec())
    state = github_code.send_command(ending if ending in ("deny", "cancel") else "approve")
    if state.delivery:
        getattr(fake_github.alice, ending)(fake_github.get_pull(RESULT_BRANCH))
    assert not supersede_run(github_code, github_code.commit_to("main", {"other": "x\n"}))
    assert github_code.read_state().seq == state.seq


def test_denied_item_of_open_run_is_tried_again(local_code):
    start_run(local_code, PAGE_SPEC, {"a": "a\n", "b": "b\n"})
    local_code.send_command("deny", "copy/a")
    assert push_and_sync(local_code, {"c": "c\n"}).tasks["copy/a"].status == "waiting"


@pytest.mark.parametrize(("forge", "is_other_clone"), [("local", False), ("github", False), ("github", True)])
def test_task_that_runs_during_push_is_redone_on_new_base(request, forge, is_other_clone):
    code = request.getfixturevalue(f"{forge}_code")
    script = f'{WRITE_SCRIPT}\nuntil [ -e "$HOME/go" ]; do sleep 0.02; done; cp code.txt "$HOME/seen"'
    start_run(code, build_code_spec(write={"run": script}), should_sync=False)
    with code.spawn_cli("sync", "r1") as process:
        try:
            wait_until(lambda: code.trace)
            commit = code.commit_to("main", {"code.txt": render_code(line20="main")})
            assert supersede_run(create_job_checkout(code) if is_other_clone else code, commit)
            # A hosted engine polls rarely, so its task finishes before the move.
            wait_until(lambda: code.github or code.read_state().plan.base == commit)
        finally:
            (code.home / "go").touch()
        output = process.communicate(timeout=60)[0]
    assert (code.trace, code.read_state().status, code.verify_run()) == (["write"] * 2, "waiting_gate", []), output
    assert (code.home / "seen").read_text() == render_code(line2="run", line20="main")


def test_request_and_move_work_in_separate_shallow_checkouts(github_code):
    start_run(github_code, PAGE_SPEC, {"a": "a\n"})
    commits = [github_code.commit_to("main", {"b": f"{number}\n"}) for number in range(3)]
    assert supersede_run(create_job_checkout(github_code, "trigger"), commits[1], ["b"])
    assert has_unfinished_work(github_code.read_state())
    state = create_job_checkout(github_code).sync_run()
    assert (state.plan.base, github_code.trace, github_code.verify_run()) == (commits[1], ["a", "b"], [])
    assert not state.supersession.applied_pushes[0].is_forced


def test_forge_and_log_name_the_push(github_code, fake_github):
    start_run(github_code, build_code_spec())
    commit = push_and_sync(github_code, {"other": "x\n"}).plan.base[:12]
    write_count = len(fake_github.write_requests)
    github_code.sync_run()
    assert len(fake_github.write_requests) == write_count
    for item in (fake_github.issues[0], fake_github.get_pull(GATE_BRANCH)):
        notice = f"Superseded by the push of [`{commit}`]"
        assert (notice in item.body, sum(notice in comment.body for comment in item.comments)) == (True, 1)
    assert f"superseded by the push of {commit}" in github_code.run_cli("log", "r1").stdout


def test_run_on_shared_repository_is_superseded_there(project):
    project.commit_files({"a": "old\n"})
    shared_repository = project.create_clone("shared.git", "--bare", "--template=")
    shared_repository.run_git("remote", "remove", "origin")
    project.run_git("remote", "add", "origin", str(shared_repository.root))
    with shared_repository.open_zoo() as zoo:
        install_hooks(zoo)
    project.write_spec(build_copy_spec())
    with project.open_zoo() as zoo:
        zoo.sync(zoo.start("flow", run="r1", shared=True).run)
    commit = project.commit_files({"a": "new\n"})
    project.run_git("push", "-q", "origin", "main")
    assert supersede_run(shared_repository, commit, ["a"])
    assert project.sync_run().plan.base == commit
    state = project.send_command("approve")
    assert (shared_repository.read_file("b", RESULT_BRANCH), project.verify_run()) == ("new\n", [])
    assert sum(isinstance(event, ev.SupersessionRequested) for event in state.events) == 1
