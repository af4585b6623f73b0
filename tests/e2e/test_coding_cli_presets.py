"""Each preset's real CLI in the strict sandbox, against a loopback server that plays its vendor's API."""

import json
import os
from dataclasses import dataclass

import genai_prices
import pytest

from gitflow_zoo.execution.sandbox.policy import REFUSAL_NOTICE_PREFIX
from tests.fakes.coding_cli_apis import (
    CACHED_TOKENS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    THINKING_TOKENS,
    ErrorReply,
    FakeCodingCliAPIs,
    Reply,
)
from tests.support.sandboxes import requires_bubblewrap

pytestmark = requires_bubblewrap

API_KEY = "made-up-key-0123456789"
CALL_TOKENS = INPUT_TOKENS + CACHED_TOKENS + OUTPUT_TOKENS + THINKING_TOKENS
SPEC = {
    "artifacts": {"text": "text.txt"},
    "roles": {"writer": {"kind": "agent"}, "editor": {"kind": "human"}},
    "gates": {"review": {"approver": "editor"}},
    "stages": {"write": {"role": "writer", "prompt": "Greet @alice.", "outputs": ["text"], "gate": "review"}},
}


@dataclass
class Vendor:
    key_variable: str
    model: str

    @property
    def call_usd(self):
        usage = genai_prices.Usage(
            input_tokens=INPUT_TOKENS + CACHED_TOKENS,
            cache_read_tokens=CACHED_TOKENS,
            output_tokens=OUTPUT_TOKENS + THINKING_TOKENS,
        )
        return float(genai_prices.calc_price(usage, self.model).total_price)


VENDORS = {
    "claude-code": Vendor("ANTHROPIC_API_KEY", "claude-haiku-4-5"),
    "codex": Vendor("CODEX_API_KEY", "gpt-5"),
    "gemini": Vendor("GEMINI_API_KEY", "gemini-2.5-pro"),
}


@pytest.fixture(params=VENDORS)
def vendor(request, project):
    """Configure the project's only agent with each preset in turn."""
    vendor = VENDORS[request.param]
    agent = {"preset": request.param, "model": vendor.model, "secrets": [vendor.key_variable], "sandbox": "strict"}
    project.write_files({"zoo.yml": json.dumps({"agents": {"coder": agent}})})
    project.environ["PATH"] = os.pathsep.join([os.environ["ZOO_TEST_CODING_CLIS"], project.environ["PATH"]])
    project.environ[vendor.key_variable] = API_KEY
    return vendor


@pytest.fixture
def api(project):
    with FakeCodingCliAPIs() as server:
        project.environ |= server.environ
        yield server


def read_status(project):
    return json.loads(project.run_cli("status", "r1", "--json").stdout)


def test_rejected_draft_is_revised_and_all_calls_are_priced(project, vendor, api):
    # The variable is reversed, or masking would hide a real key that had reached the CLI.
    first_command = f"echo Hello >text.txt; printenv {vendor.key_variable} | rev >>text.txt"
    second_command = (
        """{ head -n 1 "$ZOO_PREVIOUS/text.txt"; echo Alice; } >text.txt; """
        """echo '[{"note": 1, "outcome": "done", "text": "Named her."}]' >"$ZOO_ANSWERS" """
    )
    api.replies += [Reply("Writing.", first_command), Reply("Wrote a greeting.")]
    project.write_spec(SPEC)
    result = project.run_cli("run", "flow", "--id", "r1")
    task = project.read_state().tasks["write"]
    assert (task.status, task.summary) == ("waiting", "Wrote a greeting.")
    greeting, reversed_token = project.read_file("text.txt", "zoo/r1/gate/write").split()
    assert greeting == "Hello" and reversed_token[::-1].startswith("zoo-")
    output = result.stdout + result.stderr
    assert "Writing." in output and '"type"' not in output and REFUSAL_NOTICE_PREFIX not in output

    api.replies += [Reply("Revising.", second_command), Reply("Added the name.")]
    project.run_cli("reject", "r1", "-m", "Use her first name.")
    task = project.read_state().tasks["write"]
    assert (task.summary, [answer.text for answer in task.answers]) == ("Added the name.", ["Named her."])
    assert "Greet @alice." in api.requests[0][1] and "Use her first name." in api.requests[2][1]

    project.run_cli("approve", "r1")
    status = read_status(project)
    assert (status["status"], project.read_file("text.txt")) == ("completed", "Hello\nAlice\n")
    assert (status["cost_usd"], status["tokens"]) == (pytest.approx(4 * vendor.call_usd), 4 * CALL_TOKENS)
    assert [API_KEY in str(headers) for headers, _ in api.requests] == [True] * 4


def test_api_error_is_quoted_and_earlier_call_is_priced(project, vendor, api):
    api.replies += [Reply("Writing.", "echo Hello >text.txt"), *[ErrorReply(400, "The account is suspended.")] * 5]
    state = project.run_spec(SPEC)
    assert state.status == "failed" and "The account is suspended." in state.tasks["write"].reason
    assert state.usage.usd == pytest.approx(vendor.call_usd)


def test_spent_budget_stops_cli_and_pauses_run(project, vendor, api):
    # The third request would get no response, so the CLI ends only if it is stopped.
    api.replies += [Reply("Writing.", "echo Hello >text.txt"), Reply("Checking.", "true")]
    state = project.run_spec(SPEC | {"budget": {"usd": 1.5 * vendor.call_usd}, "defaults": {"timeout": "30s"}})
    assert state.is_blocked_by_budget and state.usage.usd == pytest.approx(2 * vendor.call_usd)
    assert list(state.tasks["write"].partial_outputs["text"]) == ["text.txt"]
