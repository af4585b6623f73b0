"""Presets, with scripts in place of the CLIs. `tests/e2e/test_coding_cli_presets.py` runs the real ones."""

import os

import pytest

from gitflow_zoo.agents.presets import conversation, line_buffer
from gitflow_zoo.agents.presets.pricing import price_reported_tokens
from gitflow_zoo.agents.presets.registry import build_install_command, describe_missing_cli
from gitflow_zoo.agents.prompt import render_prompt_text
from gitflow_zoo.core.values import Usage
from gitflow_zoo.engine.tasks.job_runner import execute_job
from gitflow_zoo.spec.agent_config import Agent, Price
from tests.fakes.coding_cli_output import ClaudeCodeOutput, CodexOutput, GeminiOutput, build_print_command

CLAUDE, CODEX, GEMINI = ClaudeCodeOutput(), CodexOutput(), GeminiOutput()
CALL_TOKENS = Usage(calls=1, input_tokens=1000, cache_read_tokens=400, output_tokens=200)
each_cli = pytest.mark.parametrize("cli", [CLAUDE, CODEX, GEMINI], ids=lambda cli: cli.preset)


@pytest.fixture
def preset_job_factory(job_factory, tmp_path):
    """Return a function that installs `commands` as the executable of `cli`, and builds a job for its preset."""

    def build_job(cli, *commands, agent=None, environ=None, **fields):
        path = tmp_path / "bin" / cli.executable
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n".join(["#!/bin/bash", *commands]))
        path.chmod(0o755)
        environ = {"PATH": f"{path.parent}{os.pathsep}{os.environ['PATH']}"} | (environ or {})
        agent_fields = {"name": "coder", "preset": cli.preset, "model": ""} | (agent or {})
        return job_factory(agent=Agent(**agent_fields), environ=environ, **fields)

    return build_job


def build_tool_turn(cli, result="a.txt"):
    return f"{cli.print_reply(1, 'Looking.', 'ls')}; {cli.print_tool_result(1, result)}"


def build_final_turn(cli, text="Done.", call_count=2, **fields):
    return f"{cli.print_reply(2, text)}; {cli.print_result(call_count, text, **fields)}"


def get_call_usage(cli):
    usage = price_reported_tokens(CALL_TOKENS, cli.model)
    assert usage.usd > 0
    return usage


@each_cli
def test_summary_and_verdict_are_final_message(preset_job_factory, cli):
    job = preset_job_factory(cli, "echo Update now.", build_tool_turn(cli), build_final_turn(cli), "echo Warning >&2")
    outcome = execute_job(job)
    assert (outcome.status, outcome.summary, outcome.process_output) == ("ok", "Done.", "Done.")
    assert sorted(job.monitor.output_text.splitlines()) == [
        "Done.",
        "Looking.",
        "Update now.",
        "Warning",
        f"[{cli.tool}] ls",
    ]


@each_cli
def test_transcript_has_prompt_replies_and_tool_calls(preset_job_factory, cli):
    # Like a real model call, the second one ends only after zoo has read the first.
    wait_command = "until [ -e recorded ]; do sleep 0.01; done"
    job = preset_job_factory(cli, "cat >prompt", build_tool_turn(cli), wait_command, build_final_turn(cli))
    record_usage = job.monitor.record_usage
    job.monitor.record_usage = lambda *arguments: (record_usage(*arguments), (job.workspace / "recorded").touch())
    transcript = execute_job(job).transcript
    assert [
        (entry.kind, entry.text, entry.tool, entry.arguments, entry.model, entry.usage) for entry in transcript
    ] == [
        ("user", render_prompt_text(job), "", None, "", None),
        ("assistant", "Looking.", "", None, cli.model, get_call_usage(cli)),
        ("tool_call", "", cli.tool, {"command": "ls"}, "", None),
        ("tool_result", "a.txt", cli.tool, None, "", None),
        ("assistant", "Done.", "", None, cli.model, get_call_usage(cli)),
    ]
    assert (job.workspace / "prompt").read_text() == transcript[0].text
    assert (job.monitor.usage, job.monitor.models) == (get_call_usage(cli) + get_call_usage(cli), [cli.model] * 2)


def test_summary_file_overrides_final_message(preset_job_factory):
    outcome = execute_job(preset_job_factory(CODEX, 'echo Title >"$ZOO_SUMMARY"', build_final_turn(CODEX)))
    assert (outcome.summary, outcome.process_output) == ("Title", "Done.")


@each_cli
@pytest.mark.parametrize("exit_code", [0, 1])
def test_failure_quotes_error_and_records_usage(preset_job_factory, cli, exit_code):
    commands = build_tool_turn(cli), cli.print_result(1, error="No credit."), f"echo Trace >&2; exit {exit_code}"
    job = preset_job_factory(cli, *commands)
    outcome = execute_job(job)
    assert outcome.status == ("exited" if exit_code else "failed") and outcome.reason.endswith(" failed: No credit.")
    assert (job.monitor.usage, outcome.transcript[-1].text) == (get_call_usage(cli), "Trace\n")


@pytest.mark.parametrize(
    ("command", "expected_reason"),
    [
        ("echo 'unknown option' >&2; exit 2", "Codex failed: the command exited with status 2: unknown option"),
        ("true", "Codex failed: it exited without a result"),
    ],
)
def test_cli_without_result_fails(preset_job_factory, command, expected_reason):
    assert execute_job(preset_job_factory(CODEX, command)).reason == expected_reason


@each_cli
def test_cancellation_records_calls_so_far(preset_job_factory, cli):
    job = preset_job_factory(cli, cli.print_reply(1, "Looking.", "ls"), "echo cancel >&2; sleep 60")
    job.monitor.emit_output = lambda text: "cancel" in text and job.cancellation_token.request_cancellation()
    assert (execute_job(job).status, job.monitor.usage) == ("stopped", get_call_usage(cli))


def test_timeout_records_calls_and_quotes_last_error(preset_job_factory):
    retry = {"type": "system", "subtype": "api_retry", "error_status": 529, "error": "overloaded"}
    commands = build_tool_turn(CLAUDE), build_print_command(retry), "sleep 60"
    job = preset_job_factory(CLAUDE, *commands, stage={"timeout": 1})
    reason = execute_job(job).reason
    assert "timed out" in reason and "529 (overloaded)" in reason and job.monitor.usage == get_call_usage(CLAUDE)


@each_cli
def test_spent_budget_stops_cli_before_next_call(preset_job_factory, cli):
    job = preset_job_factory(cli, "echo >>starts", build_tool_turn(cli), "sleep 60")
    job.monitor.max_call_count = 1
    assert [execute_job(job).status, execute_job(job).status] == ["budget", "budget"]
    assert (job.workspace / "starts").read_text() == "\n"


@each_cli
def test_final_reply_may_exceed_budget(preset_job_factory, cli):
    # One write, so that the tool's result is read when the session log already has the final reply.
    job = preset_job_factory(
        cli, f"{{ {build_tool_turn(cli)}; {build_final_turn(cli)}; }} >events; cat events; sleep 0.2"
    )
    job.monitor.max_call_count = 2
    assert (execute_job(job).status, job.monitor.has_budget()) == ("ok", False)


@pytest.mark.parametrize(("usd", "expected_status"), [(0.3, "budget"), (0, "exited")])
def test_claude_code_gets_remaining_budget_as_limit(preset_job_factory, usd, expected_status):
    result = CLAUDE.print_result(0, error="Limit.", subtype="error_max_budget_usd", total_cost_usd=usd)
    job = preset_job_factory(CLAUDE, 'echo "$@" >arguments', result, "exit 1")
    job.monitor.budget_usd = 0.25001
    assert (execute_job(job).status, job.monitor.usage.usd) == (expected_status, usd)
    assert "--max-budget-usd=0.2501" in (job.workspace / "arguments").read_text().split()


@pytest.mark.parametrize("model", [CLAUDE.model, "unlisted"])
def test_claude_code_cost_is_its_reported_total(preset_job_factory, monkeypatch, model):
    monkeypatch.setattr(CLAUDE, "model", model)
    job = preset_job_factory(CLAUDE, build_tool_turn(CLAUDE), build_final_turn(CLAUDE, total_cost_usd=0.5))
    execute_job(job)
    usage = job.monitor.usage
    assert (usage.usd, usage.input_tokens, usage.unpriced_tokens) == (pytest.approx(0.5), 2000, 0)


def test_configured_price_overrides_reported_cost(preset_job_factory):
    final_turn = build_final_turn(CLAUDE, call_count=1, total_cost_usd=9)
    job = preset_job_factory(CLAUDE, 'echo "$@" >arguments', final_turn, agent={"price": Price(input=0, output=1000)})
    execute_job(job)
    assert job.monitor.usage.usd == 0.2
    assert "--max-budget-usd" not in (job.workspace / "arguments").read_text()


@pytest.mark.parametrize(("model", "expected_unpriced_tokens"), [("gpt-5", 0), ("", 3200)])
def test_totals_are_recorded_without_session_log(preset_job_factory, model, expected_unpriced_tokens):
    job = preset_job_factory(CODEX, CODEX.print_result(2), agent={"model": model})
    execute_job(job)
    usage = job.monitor.usage
    assert (usage.input_tokens, usage.unpriced_tokens, usage.usd > 0) == (2000, expected_unpriced_tokens, bool(model))


@pytest.mark.parametrize(
    ("call_count", "other_models", "expected_models"),
    [(1, {"gemini-2.5-flash": 1}, [GEMINI.model, "gemini-2.5-flash"]), (0, {"gemini-2.5-pro-001": 1}, [GEMINI.model])],
    ids=["routing model", "other name"],
)
def test_totals_add_only_calls_missing_from_log(preset_job_factory, call_count, other_models, expected_models):
    job = preset_job_factory(GEMINI, build_final_turn(GEMINI, call_count=call_count, other_models=other_models))
    execute_job(job)
    assert (job.monitor.models, job.monitor.usage.input_tokens) == (expected_models, 1000 * len(expected_models))


def test_session_log_is_read_only_from_regular_files(preset_job_factory):
    replace_log = 'cd "$CODEX_HOME"; mv a.jsonl "$OLDPWD"; ln -s "$OLDPWD/a.jsonl" "$OLDPWD" .; mkfifo b.jsonl'
    job = preset_job_factory(CODEX, CODEX.print_reply(1, "Done."), replace_log, CODEX.print_result(0))
    assert (execute_job(job).status, job.monitor.usage) == ("ok", Usage())
    assert not list(job.scratch_directory.glob("cli-*"))


@each_cli
def test_secrets_are_masked_without_breaking_events(preset_job_factory, cli):
    secret = 'sword"fish-é'
    commands = cli.print_reply(1, secret, "x" * 175 + secret), build_final_turn(cli, f"<{secret}>")
    job = preset_job_factory(cli, *commands, f"echo '{secret}' >&2", secrets=(secret, "1000", "type"))
    outcome = execute_job(job)
    assert (outcome.summary, outcome.process_output, job.monitor.usage.input_tokens) == ("<***>", "<***>", 2000)
    assert "sword" not in job.monitor.output_text and "fish" not in job.monitor.output_text


@each_cli
def test_events_are_read_beyond_captured_output(preset_job_factory, cli):
    noise = "yes warning | head -c 3000000 >&2 &"
    job = preset_job_factory(cli, noise, build_tool_turn(cli, "x" * 2_000_000), "wait", build_final_turn(cli))
    outcome = execute_job(job)
    assert (outcome.summary, len(outcome.transcript[3].text), job.monitor.usage.calls) == ("Done.", 2_000_000, 2)


def test_size_limits_do_not_lose_result(preset_job_factory, monkeypatch):
    monkeypatch.setattr(line_buffer, "MAX_LINE_BYTES", 100_000)
    monkeypatch.setattr(conversation, "MAX_TRANSCRIPT_BYTES", 1000)
    long_lines = CODEX.print_tool_result(3, "x" * 300_000), build_tool_turn(CODEX, "y" * 2000)
    job = preset_job_factory(CODEX, *long_lines, build_final_turn(CODEX))
    outcome = execute_job(job)
    assert [entry.kind for entry in outcome.transcript] == ["user", "assistant", "tool_call", "notice"]
    assert (outcome.summary, job.monitor.usage.calls) == ("Done.", 2)


def test_invalid_events_are_reported_and_ignored(preset_job_factory):
    invalid_event = build_print_command({"type": "turn.completed", "usage": {"input_tokens": -5}}, {"type": "new"})
    job = preset_job_factory(CODEX, invalid_event, r"printf '{\xff\n'", build_final_turn(CODEX, call_count=1))
    assert (execute_job(job).summary, job.monitor.usage) == ("Done.", get_call_usage(CODEX))
    assert job.monitor.output_text.count("zoo ignored an event of Codex") == 2


def test_base_url_of_key_is_passed_outside_strict_sandbox(preset_job_factory):
    environ = {"CODEX_API_KEY": "key", "OPENAI_BASE_URL": "http://127.0.0.1:9/v1", "ANTHROPIC_BASE_URL": "unrelated"}
    command = 'cat "$CODEX_HOME/config.toml" >seen; echo "[$ANTHROPIC_BASE_URL]" >>seen'
    job = preset_job_factory(CODEX, command, agent={"secrets": ("CODEX_API_KEY",)}, environ=environ)
    execute_job(job)
    assert (job.workspace / "seen").read_text().endswith("openai_base_url = 'http://127.0.0.1:9/v1'\n[]\n")


@pytest.mark.parametrize(
    ("cli", "search_marker", "is_exclusion"),
    [(CLAUDE, "WebSearch", False), (CODEX, "--web-search=live", False), (GEMINI, "google_web_search", True)],
)
@pytest.mark.parametrize("requires", [(), ("web_search",)])
def test_web_search_is_allowed_only_if_required(preset_job_factory, cli, search_marker, is_exclusion, requires):
    command = 'echo "$@" >seen; cat "$GEMINI_CLI_HOME/.gemini/settings.json" >>seen'
    job = preset_job_factory(cli, command, stage={"requires": requires})
    execute_job(job)
    assert (search_marker in (job.workspace / "seen").read_text()) == (bool(requires) != is_exclusion)


def test_missing_cli_is_reported_with_install_command(job_factory, tmp_path):
    agent, environ = Agent(name="coder", preset="gemini"), {"PATH": str(tmp_path)}
    message = describe_missing_cli(agent, environ)
    assert message.endswith("`gemini` is not on PATH; run `npm install -g @google/gemini-cli`")
    assert execute_job(job_factory(agent=agent, environ=environ)).reason == message
    assert "to `setup` in zoo.yml" in describe_missing_cli(agent, environ | {"GITHUB_ACTIONS": "true"})
    assert describe_missing_cli(Agent(name="model"), environ) is None


def test_install_command_names_each_package_once():
    agents = [Agent(name="a", preset=preset) for preset in ("codex", None, "claude-code", "codex")]
    assert build_install_command(agents) == "npm install -g @anthropic-ai/claude-code @openai/codex"
    assert build_install_command(agents[1:2]) == ""
