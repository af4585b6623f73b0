"""Tests that content which push protection refuses fails only its task, and never blocks a later push."""

import pytest

from gitflow_zoo.core import events as ev
from gitflow_zoo.errors import ZooError
from tests.fakes.github.push_rules import SECRET_KIND, make_detectable_secret
from tests.fakes.messages_api import (
    FakeMessagesAPI,
    make_model_response,
    make_report_call,
    make_text_block,
    make_tool_call,
    make_write_call,
)
from tests.support.agent_specs import build_agent_spec
from tests.support.gated_specs import filter_events
from tests.support.project import get_task_statuses
from tests.support.rendered_markdown import RenderedMarkdown

SECRET = make_detectable_secret()
PRINT_SECRET_COMMAND = "printf 'exs_%024x\\n' 1"
"""Prints `SECRET`, which the spec must not contain."""
LEAK_IN_FIRST_ROUND = f'if [ "$ZOO_ROUND" = 1 ]; then {PRINT_SECRET_COMMAND}; else echo clean; fi'


@pytest.fixture(autouse=True)
def enable_push_protection(laptop, fake_github):
    fake_github.push_rules.block_secrets()
    yield
    objects = fake_github.repository.run_git_unchecked("cat-file", "--batch-all-objects", "--batch").stdout
    assert SECRET.encode() not in objects


@pytest.fixture
def use_model(laptop, runner):
    with FakeMessagesAPI() as model:
        laptop.environ |= model.environ

        def set_responses(*responses):
            model.script = list(responses)

        yield set_responses


def rerun_task(engine, github, task_id):
    github.bob.post_comment(github.issues[0], f"/zoo rerun {task_id}")
    return engine.sync_run()


@pytest.mark.parametrize("location_format", ["path", "blob"])
def test_refused_output_fails_its_task_and_rerun_completes_run(engine, laptop, fake_github, location_format):
    fake_github.push_rules.block_secrets(location_format)
    stages = {
        "leak": {"run": f"mkdir -p out; {LEAK_IN_FIRST_ROUND} > out/key.txt", "outputs": ["out"]},
        "copy": {"run": "cp out/key.txt copy.txt", "inputs": ["out"], "outputs": ["copy"], "idempotent": True},
        "other": {"run": 'echo other >> "$HOME/trace"; echo other > other.txt', "outputs": ["other"]},
    }
    stages["leak"]["idempotent"] = location_format == "blob"
    state = engine.start_run({"artifacts": {"out": "out/", "copy": "copy.txt", "other": "other.txt"}, "stages": stages})
    assert get_task_statuses(state) == {"leak": "failed", "copy": "skipped", "other": "done"}
    [comment] = (RenderedMarkdown(comment.body) for comment in fake_github.issues[0].comments)
    assert all(text in comment.text for text in ("@alice", SECRET_KIND, "out/key.txt", "/zoo rerun leak"))
    assert comment.links == [f"{fake_github.web_url}/security/secret-scanning/unblock-secret/2aUnblock0"]

    refusal_count = fake_github.push_rules.refusal_count
    assert rerun_task(engine, fake_github, "leak").status == "completed"
    assert (laptop.read_file("copy.txt"), laptop.trace, laptop.verify_run()) == ("clean\n", ["other"], [])
    assert fake_github.push_rules.refusal_count == refusal_count


def test_more_secrets_than_one_refusal_lists_fail_only_their_items(engine, laptop):
    script = """echo "$ZOO_KEY" >> "$HOME/trace"
        if [ $((ZOO_KEY % 2)) = 1 ]; then printf 'exs_%024x' "$ZOO_KEY"; else echo ok; fi > "$ZOO_OUTPUT_PART" """
    stage = {"run": script, "foreach": str(list(range(14))), "outputs": ["part"], "idempotent": True}
    state = engine.start_run({"artifacts": {"part": "parts/{{ key }}.txt"}, "stages": {"write": stage}})
    assert [state.tasks[f"write/{key}"].status for key in range(14)] == ["done", "failed"] * 7
    assert sorted(map(int, laptop.trace)) == list(range(14))


def test_attempt_that_is_running_during_refusal_continues(engine, laptop):
    stages = {
        "leak": {"run": f"{PRINT_SECRET_COMMAND} > key.txt", "outputs": ["key"]},
        "slow": {"run": 'echo slow >> "$HOME/trace"; sleep 1.5'},
    }
    state = engine.start_run({"artifacts": {"key": "key.txt"}, "stages": stages})
    assert (get_task_statuses(state), laptop.trace) == ({"leak": "failed", "slow": "done"}, ["slow"])


def test_cost_of_refused_agent_output_is_kept(use_model, engine, laptop, fake_github):
    use_model(*(make_model_response(make_write_call("draft", text), make_report_call()) for text in (SECRET, "Clean")))
    state = engine.start_run(build_agent_spec())
    assert (state.status, state.usage.calls, fake_github.pulls) == ("failed", 1, [])
    state = rerun_task(engine, fake_github, "write")
    assert (state.status, state.usage.calls) == ("waiting_gate", 2)
    with laptop.create_clone("reader", source=fake_github.path).open_zoo() as zoo:
        assert [transcript.status for transcript in zoo.read_transcripts("r1", "write")] == ["unavailable", "ok"]


def test_refused_unfinished_draft_fails_its_task(use_model, engine, fake_github):
    question = make_model_response(make_write_call("draft", SECRET), make_tool_call("ask_user", question="Is it?"))
    use_model(question, make_model_response(make_write_call("draft", "Clean"), make_report_call()))
    task = engine.start_run(build_agent_spec()).tasks["write"]
    assert (task.status, task.partial_outputs, SECRET_KIND in task.reason) == ("failed", {}, True)
    assert rerun_task(engine, fake_github, "write").status == "waiting_gate"


def test_refused_transcript_blocks_neither_its_task_nor_other_transcripts(use_model, engine, laptop, fake_github):
    use_model(
        *(
            make_model_response(make_text_block(text), make_write_call("draft", "Clean"), make_report_call("OK"))
            for text in ("First", SECRET, "Third")
        )
    )
    spec = build_agent_spec("{{ key }}.md", foreach="['a', 'b', 'c']") | {"concurrency": 1}
    assert engine.start_run(spec).status == "waiting_gate"
    with laptop.create_clone("reader", source=fake_github.path).open_zoo() as zoo:
        assert [transcript.status for transcript in zoo.read_transcripts("r1", "write")] == ["ok", "unavailable", "ok"]
    refusal_count = fake_github.push_rules.refusal_count
    engine.sync_run()
    assert fake_github.push_rules.refusal_count == refusal_count


def test_refused_log_is_left_out_of_failure(engine, fake_github):
    fake_github.push_rules.block_secrets(scans_messages=True)
    state = engine.start_run({"stages": {"check": {"run": f'{LEAK_IN_FIRST_ROUND}; [ "$ZOO_ROUND" = 2 ]'}}})
    [failure] = filter_events(state, ev.TaskFailed)
    assert SECRET_KIND in failure.captured_output and SECRET not in fake_github.issues[0].comments[0].body
    assert rerun_task(engine, fake_github, "check").status == "completed"


def test_refused_output_of_earlier_sync_is_removed_from_laptop_ledger(laptop, fake_github):
    fake_github.add_after_hook("POST .*/issues$", lambda: fake_github.push_rules.restrict_branches("zoo/*"))
    stage = {"run": f"{PRINT_SECRET_COMMAND} > key.txt", "outputs": ["key"]}
    with pytest.raises(ZooError, match="protected ref"):
        laptop.run_spec({"artifacts": {"key": "key.txt"}, "stages": {"leak": stage}})
    fake_github.push_rules.restrict_branches()
    assert SECRET_KIND in laptop.sync_run().tasks["leak"].reason


def test_refused_output_of_shard_fails_only_its_item(runner, laptop, fake_github):
    script = f"""echo "$ZOO_KEY" >> "$HOME/trace"
        if [ "$ZOO_KEY" = b ]; then {LEAK_IN_FIRST_ROUND}; else echo ok; fi > "$ZOO_OUTPUT_PART" """
    stage = {"run": script, "foreach": "['a', 'b', 'c']", "shards": 1, "runs_on": ["large"], "outputs": ["part"]}
    spec = {"concurrency": 1, "artifacts": {"part": "{{ key }}.txt"}, "stages": {"write": stage}}
    runner.push_spec(spec, {".github/workflows/zoo-engine.yml": ""})
    runner.start_run()
    runner.run_matrix()
    state = runner.sync_run()
    assert [state.tasks[f"write/{key}"].status for key in "abc"] == ["done", "failed", "done"]
    assert SECRET_KIND in state.tasks["write/b"].reason and laptop.trace == ["a", "b", "c"]
    fake_github.bob.post_comment(fake_github.issues[0], "/zoo rerun write/b")
    runner.run_matrix()
    assert runner.sync_run().status == "completed"


def test_secret_that_no_task_wrote_stops_with_its_location(laptop):
    laptop.commit_files({"unpushed.txt": SECRET})
    with pytest.raises(ZooError, match=f"(?s){SECRET_KIND} in unpushed.txt:1.*unblock-secret.*Nothing was started"):
        laptop.run_spec({"stages": {"check": {"run": "true"}}})
