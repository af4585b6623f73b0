"""Commands, command agents and setup scripts: their environment, output and termination."""

import json
import os
import subprocess
import sys

import pytest

from gitflow_zoo.agents.prompt import render_prompt_text
from gitflow_zoo.core.values import ForeachItem, Note, NoteAnswer
from gitflow_zoo.engine.tasks.agent_requirements import describe_missing_requirement
from gitflow_zoo.engine.tasks.job_runner import execute_job, run_setup_script
from gitflow_zoo.spec.agent_config import Agent, McpServer

NOTES = (
    Note(text="Shorter.", by="first", round=1),
    Note(text="Why?", by="second", path="a.md", start_line=2, line=3, quote="x\ny", round=2),
)
# One child stays in the process group, one starts its own group, and one starts its own session and is orphaned.
PROCESS_TREE_SCRIPT = f"""
sleep 60 & a=$!
set -m; sleep 60 & b=$!; set +m
c=$({sys.executable} -Sc 'from subprocess import *
print(Popen(["sleep", "60"], start_new_session=True, stdout=DEVNULL).pid)')
echo $a $b $c $$
wait
"""


def test_command_gets_task_data_as_variables(job_factory):
    job = job_factory(
        "env -0 > seen",
        params={"top-ic": "$(false) '{{ x }}'", "loud": True, "none": None, "report": "given.pdf"},
        file_params={"report": "in/report.pdf"},
        item=ForeachItem(name="a-b", key="a/b", value={"é": [1]}),
        inputs={"parts": ["a b.md", "c.md"], "skipped": []},
        outputs={"book": "out/book.md"},
        stage={"env": {"FIXED": "yes"}},
    )
    execute_job(job)
    env = dict(entry.split("=", 1) for entry in (job.workspace / "seen").read_text().split("\0") if entry)
    expected_variables = {
        "ZOO_RUN": "r1",
        "ZOO_TASK": "draft",
        "ZOO_ROUND": "1",
        "ZOO_PARAM_TOP_IC": "$(false) '{{ x }}'",
        "ZOO_PARAM_LOUD": "true",
        "ZOO_PARAM_NONE": "",
        "ZOO_PARAM_REPORT": "in/report.pdf",
        "ZOO_ITEM": '{"é":[1]}',
        "ZOO_KEY": "a/b",
        "ZOO_INPUT_PARTS": "a b.md\nc.md",
        "ZOO_INPUT_SKIPPED": "",
        "ZOO_OUTPUT_BOOK": "out/book.md",
        "ZOO_IDEMPOTENCY_KEY": "r1-draft-1",
        "ZOO_PREVIOUS": str(job.previous_outputs_directory),
        "PWD": str(job.workspace),
        "FIXED": "yes",
    }
    assert {name: env.get(name) for name in expected_variables} == expected_variables


def test_command_inherits_only_allowlisted_variables_and_named_secrets(job_factory):
    environ = {"GITHUB_TOKEN": "t", "SSH_AUTH_SOCK": "s", "GIT_DIR": "g", "SMTP": "swordfish", "TZ": "UTC"}
    script = 'echo "$GITHUB_TOKEN$SSH_AUTH_SOCK$GIT_DIR|$TZ|$SMTP"'
    job = job_factory(script, environ=environ, stage={"secrets": ("SMTP",)}, secrets=("swordfish",))
    assert execute_job(job).process_output == job.monitor.output_text == "|UTC|***\n"


def test_values_too_large_to_export_are_not_truncated(job_factory):
    large_value = "é'\"$x\n" * 40_000
    params = {"nul": "a\0b"} | {f"p{n}": "x" * 100_000 for n in range(25)}
    script = 'printf %s "$ZOO_ITEM" >item; cp "$ZOO_CONTEXT" context; echo ${#ZOO_PARAM_P24}'
    job = job_factory(script, item=ForeachItem(name="1", key="1", value=large_value), params=params)
    assert execute_job(job).process_output == "100000\n"
    context = json.loads((job.workspace / "context").read_bytes())
    assert ((job.workspace / "item").read_text(), context["item"], context["params"]) == (
        large_value,
        large_value,
        params,
    )


def test_command_gets_notes_of_all_rounds_with_open_status(job_factory):
    job = job_factory('cat "$ZOO_REVIEW_NOTES"; cp "$ZOO_CONTEXT" context', notes=NOTES, answered_note_count=1)
    assert execute_job(job).process_output == (
        "Note 1 (dealt with, round 1, by first)\nShorter.\n\n"
        "Note 2 (open, round 2, by second) on a.md:2-3\n> x\n> y\nWhy?\n"
    )
    notes = json.loads((job.workspace / "context").read_bytes())["notes"]
    assert [(note["open"], note["line"]) for note in notes] == [(False, None), (True, 3)]


def test_summary_and_answers_are_reset_between_attempts(job_factory):
    script = """echo Fixed. >"$ZOO_SUMMARY"; echo '[{"note": 2, "outcome": "done"}]' >"$ZOO_ANSWERS" """
    first_outcome = execute_job(job_factory(script, notes=NOTES))
    assert (first_outcome.summary, [answer.outcome for answer in first_outcome.answers]) == (
        "Fixed.",
        ["unanswered", "done"],
    )
    second_outcome = execute_job(job_factory('cat "$ZOO_REVIEW_NOTES"'))
    assert (second_outcome.summary, second_outcome.answers, second_outcome.process_output) == ("", (), "")


def test_malformed_answers_do_not_fail_task(job_factory):
    job = job_factory('echo oops >"$ZOO_ANSWERS"', notes=NOTES, answered_note_count=1)
    assert execute_job(job).answers == (NoteAnswer(note=2, outcome="unanswered"),)
    assert "ZOO_ANSWERS" in job.monitor.output_text


@pytest.mark.parametrize(
    ("script", "expected_status", "expected_output"),
    [
        ("false | true; echo on", "exited", ""),
        ("kill -9 $$", "exited", ""),
        ("cat; echo $# $LINENO\necho $LINENO", "ok", "0 1\n2\n"),
        ("echo one; echo two >/dev/stderr; printf '\\xff'", "ok", "one\ntwo\n\ufffd"),
        ("#" * 300_000 + "\necho long", "ok", "long\n"),
        ("for n in 3 4 5 6 7 8 9 10 11 12; do [ ! -e /dev/fd/$n ]; done", "ok", ""),
        ("echo \0", "failed", ""),
    ],
    ids=["pipefail", "signal", "no input", "all output", "long script", "no descriptors", "NUL"],
)
@pytest.mark.parametrize("has_pidfd", [True, False])
def test_outcome_has_script_status_and_output(
    job_factory, monkeypatch, has_pidfd, script, expected_status, expected_output
):
    if not has_pidfd:
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    outcome = execute_job(job_factory(script))
    assert (outcome.status, outcome.process_output) == (expected_status, expected_output)


def test_large_output_keeps_head_and_tail(job_factory):
    output = execute_job(job_factory("seq 400000")).process_output
    head, tail = output.split("\n[1,688,895 characters were discarded.]\n")
    assert (len(head + tail), head[:4], tail[-7:]) == (1_000_000, "1\n2\n", "400000\n")


def test_background_child_is_killed_when_command_exits(job_factory, wait_for_process_exit):
    outcome = execute_job(job_factory("sleep 60 & echo $!"))
    assert outcome.status == "ok" and wait_for_process_exit(outcome.process_output)


def test_timeout_kills_command_that_ignores_sigterm(job_factory, wait_for_process_exit):
    outcome = execute_job(job_factory("trap '' TERM; sleep 60 & echo $!; wait", stage={"timeout": 0.2}))
    assert (outcome.status, "timed out" in outcome.reason) == ("failed", True)
    assert wait_for_process_exit(outcome.process_output)


def test_cancellation_kills_children_outside_process_group(job_factory, wait_for_process_exit):
    job = job_factory(PROCESS_TREE_SCRIPT)
    job.monitor.emit_output = lambda _: job.cancellation_token.request_cancellation()
    outcome = execute_job(job)
    assert outcome.status == "stopped"
    assert [wait_for_process_exit(pid) for pid in outcome.process_output.split()[:4]] == [True] * 4


def test_watchdog_kills_attempts_of_killed_engine(wait_for_process_exit):
    code = (
        "from gitflow_zoo.engine.tasks.job_runner import run_setup_script; import os, sys; "
        "run_setup_script(sys.argv[1], '.', os.environ, print)"
    )
    with subprocess.Popen([sys.executable, "-uc", code, PROCESS_TREE_SCRIPT], stdout=subprocess.PIPE) as engine:
        pids = engine.stdout.readline().split()
        engine.kill()
    assert [wait_for_process_exit(pid) for pid in pids] == [True] * 4


def test_running_command_imports_no_slow_modules():
    code = (
        "from gitflow_zoo.engine.tasks.job_runner import run_setup_script; import sys; "
        "run_setup_script('true', '.', {}, print); print(*sys.modules)"
    )
    loaded_modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"anthropic", "asyncio", "psutil", "pypdf", "genai_prices", "mcp"}.isdisjoint(loaded_modules)


def test_command_agent_reads_prompt_from_stdin_and_prints_summary(job_factory):
    agent = Agent(
        name="coder", command='cat >"$ZOO_OUTPUT_COPY"; echo "$KEY $MODE"', secrets=("KEY",), env={"MODE": "m"}
    )
    job = job_factory(agent=agent, environ={"KEY": "k"}, outputs={"copy": "copy.md"}, notes=NOTES)
    assert execute_job(job).summary == "k m"
    prompt = (job.workspace / "copy.md").read_text()
    assert prompt == render_prompt_text(job) and "Why?" in prompt and "write_copy" not in prompt


@pytest.mark.parametrize(
    ("command", "expected_summary", "expected_lines"),
    [
        ("echo Old >&2; echo Done.; echo New >/dev/stderr", "Done.", ["Done.", "New", "Old"]),
        ("echo Done. >&2", "Done.", ["Done."]),
        ("printf sword >&2; sleep 0.2; echo Done.; echo fish >&2", "Done.", ["***", "Done."]),
    ],
)
def test_command_agent_summary_prefers_standard_output(job_factory, command, expected_summary, expected_lines):
    job = job_factory(agent=Agent(name="coder", command=command), secrets=("swordfish",))
    outcome = execute_job(job)
    assert (outcome.summary, sorted(outcome.process_output.splitlines())) == (expected_summary, expected_lines)
    assert job.monitor.output_text == outcome.process_output


def test_command_agent_transcript_has_prompt_and_output(job_factory):
    job = job_factory(agent=Agent(name="coder", command="echo Broken. >&2; exit 1"))
    entries = [(entry.kind, entry.text, entry.is_error) for entry in execute_job(job).transcript]
    assert entries == [("user", render_prompt_text(job), False), ("output", "Broken.\n", True)]


def test_prompt_renders_before_inputs_exist(job_factory):
    job = job_factory(
        agent=Agent(name="a"), inputs={"map": "map.md", "pages": "pages/"}, file_params={"report": "r.pdf"}
    )
    assert all(part in render_prompt_text(job) for part in ("map.md", "pages/", "r.pdf", "Write the draft."))


def test_setup_script_does_not_inherit_forge_token(tmp_path):
    outcome = run_setup_script('echo "[$GITHUB_TOKEN]"; exit 3', tmp_path, {"GITHUB_TOKEN": "t"}, lambda _: None)
    assert (outcome.status, outcome.process_output) == ("exited", "[]\n")


@pytest.mark.parametrize(
    ("fields", "missing_name"),
    [
        ({}, "ANTHROPIC_API_KEY"),
        ({"base_url": "http://127.0.0.1:1"}, None),
        ({"base_url": "http://127.0.0.1:1", "api_key_env": "GATEWAY_KEY"}, "GATEWAY_KEY"),
        ({"command": "x"}, None),
        ({"command": "x", "secrets": ("EMPTY",)}, "EMPTY"),
        ({"api_key_env": "SET", "mcp": {"db": McpServer(command="x", secrets=("DB",))}}, "DB"),
    ],
)
def test_missing_requirement_names_variable(fields, missing_name):
    message = describe_missing_requirement(Agent(name="a", **fields), {"EMPTY": "", "SET": "x"})
    assert missing_name in message if missing_name else message is None


def test_custom_base_url_gets_no_api_key_by_default():
    assert Agent(name="a", base_url="http://127.0.0.1:1").api_key_variables == ()
    assert Agent(name="a", base_url="http://127.0.0.1:1", api_key_env="KEY").api_key_variables == ("KEY",)
