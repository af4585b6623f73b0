"""What a command writes to `ZOO_USAGE`, and what it reads from `ZOO_BUDGET_USD`."""

import json
import shlex

import genai_prices
import pytest

from gitflow_zoo.agents.presets.pricing import price_reported_tokens
from gitflow_zoo.core.values import Usage
from gitflow_zoo.engine.tasks.job_runner import execute_job
from gitflow_zoo.execution.command import run_command_job
from gitflow_zoo.spec.agent_config import Agent
from tests.support.sandboxes import requires_strict_sandbox


def build_report_command(*records):
    lines = (record if isinstance(record, str) else json.dumps(record) for record in records)
    return f'printf "%s\\n" {shlex.join(lines)} >>"$ZOO_USAGE"'


@pytest.mark.parametrize(
    ("ending", "expected_status"),
    [("true", "ok"), ("exit 3", "exited"), ("sleep 60", "failed"), ("echo cancel; sleep 60", "stopped")],
)
def test_usage_is_recorded_for_every_outcome(job_factory, ending, expected_status):
    timeout = 1 if expected_status == "failed" else 20
    job = job_factory(f"{build_report_command({'usd': 0.12})}; {ending}", stage={"timeout": timeout})
    job.monitor.emit_output = lambda _: job.cancellation_token.request_cancellation()
    assert (execute_job(job).status, job.monitor.usage) == (expected_status, Usage(calls=1, usd=0.12))


def test_lines_are_summed_by_model(job_factory):
    records = [
        {"usd": 1, "model": "a", "input_tokens": 5},
        {"usd": 2, "model": "b"},
        {"usd": 4, "model": "a", "calls": 3},
    ]
    job = job_factory(build_report_command(*records))
    execute_job(job)
    assert (job.monitor.usage, job.monitor.models) == (Usage(calls=5, input_tokens=5, usd=7), ["a", "b"])


def test_one_object_may_span_lines(job_factory):
    job = job_factory(build_report_command(json.dumps({"usd": "0.5", "output_tokens": 7, "model": None}, indent=2)))
    execute_job(job)
    assert (job.monitor.usage, job.monitor.output_text) == (Usage(calls=1, output_tokens=7, usd=0.5), "")


@pytest.mark.parametrize(
    ("model", "provider_id"), [("claude-haiku-4-5", "anthropic"), ("gpt-5", "openai"), ("gemini-2.5-pro", "google")]
)
def test_tokens_without_cost_are_priced_for_known_model(job_factory, model, provider_id):
    command = build_report_command({"model": model, "input_tokens": 1000, "output_tokens": 100})
    tokens = Usage(calls=1, input_tokens=1000, output_tokens=100)
    price = genai_prices.calc_price(
        genai_prices.Usage(input_tokens=1000, output_tokens=100), model, provider_id=provider_id
    )
    expected_usage = tokens + Usage(usd=float(price.total_price))
    stage_job, agent_job = job_factory(), job_factory(agent=Agent(name="a", command=command))
    run_command_job(stage_job, command, price_reported_tokens)
    execute_job(agent_job)
    assert stage_job.monitor.usage == agent_job.monitor.usage == expected_usage and expected_usage.usd > 0


@pytest.mark.parametrize("fields", [{}, {"model": "unlisted"}])
@pytest.mark.parametrize("is_agent", [False, True])
def test_tokens_of_unknown_model_are_unpriced(job_factory, fields, is_agent):
    command = build_report_command(fields | {"input_tokens": 10, "cache_read_tokens": 5})
    job = job_factory(agent=Agent(name="a", command=command)) if is_agent else job_factory(command)
    execute_job(job)
    assert (job.monitor.usage.usd, job.monitor.usage.unpriced_tokens) == (0, 15)


@pytest.mark.parametrize(
    ("line", "expected_usd", "expected_cause"),
    [
        ('{"usd": -5}', 1, "`usd` was ignored (Expected `float` >= 0.0)"),
        ('{"usd": "nan"}', 1, "`usd` was ignored"),
        ('{"usd": 1e308}', 1, "`usd` was ignored"),
        ('{"usd": 1e999}', 1, "line 2 was ignored"),
        ('{"usd": NaN}', 1, "line 2 was ignored"),
        ('{"usd": 2, "input_tokens": -9}', 3, "`input_tokens` was ignored"),
        ('{"usd": 2, "unpriced_tokens": 100000000000000000000}', 3, "`unpriced_tokens` was ignored"),
        ('{"usd": 2, "model": 7}', 3, "`model` was ignored"),
        ('{"cost": 2}', 1, "'cost' was ignored (the fields are calls, input_tokens"),
        ("0.12", 1, "line 2 was ignored (Expected `object`, got `float`)"),
        pytest.param('{"usd": ' + "[" * 50_000, 1, "line 2 was ignored", id="nested"),
    ],
)
def test_invalid_value_is_reported_and_valid_ones_count(job_factory, line, expected_usd, expected_cause):
    job = job_factory(build_report_command({"usd": 1}, line))
    assert execute_job(job).status == "ok" and f"ZOO_USAGE: {expected_cause}" in job.monitor.output_text
    usage = job.monitor.usage
    assert (usage.usd, usage.input_tokens, usage.unpriced_tokens) == (expected_usd, 0, 0)


def test_model_names_are_redacted_and_limited(job_factory):
    records = [{"usd": 1, "model": f"swordfish\n{index}"} for index in range(100)]
    job = job_factory(build_report_command(*records), secrets=("swordfish",))
    execute_job(job)
    assert (job.monitor.usage.usd, job.monitor.models[0], len(job.monitor.models)) == (100, "***\\n0", 21)


@pytest.mark.parametrize("command", ['ln -s "$PWD/report"', "mkfifo", "mkdir"])
def test_only_regular_file_is_read_and_next_attempt_can_report(job_factory, command):
    job = job_factory(f'{command} "$ZOO_USAGE"', existing_files={"report": '{"usd": 1}'})
    assert (execute_job(job).status, job.monitor.usage) == ("ok", Usage())
    next_job = job_factory(build_report_command({"usd": 2}))
    assert (execute_job(next_job).status, next_job.monitor.usage.usd) == ("ok", 2)


@pytest.mark.parametrize("level", ["process", pytest.param("strict", marks=requires_strict_sandbox)])
def test_reported_usage_reduces_budget_of_later_stages(project, level):
    stages = {
        "first": {"run": build_report_command({"usd": 0.25}), "sandbox": level},
        "second": {"run": 'echo "$ZOO_BUDGET_USD" >left.txt', "outputs": ["left"], "depends_on": ["first"]},
    }
    project.run_spec({"budget": {"usd": 10.25}, "artifacts": {"left": "left.txt"}, "stages": stages})
    assert (project.read_file("left.txt"), project.get_status_report()["cost_usd"]) == ("10\n", 0.25)
