"""What commands report in `ZOO_USAGE` counts against the run's budget."""

import pytest

from tests.fakes.messages_api import make_model_response, make_tool_call
from tests.support.agent_specs import FINAL_RESPONSE, build_agent_spec, configure_agent

REPORT_COMMAND = """echo '{"model": "claude-haiku-5-5", "output_tokens": 1000000}' >"$ZOO_USAGE"; echo x >draft.md"""


@pytest.mark.parametrize("reporter", ["run stage", "shell tool"])
def test_reported_tokens_are_priced(project, fake_model, reporter):
    configure_agent(project, price={"input": 0, "output": 0}, sandbox="process")
    spec = build_agent_spec() | {"roles": {"writer": {"capabilities": ["shell", "file_write"]}}}
    if reporter == "run stage":
        spec["stages"]["write"] = {"run": REPORT_COMMAND, "outputs": ["draft"], "gate": "review"}
    fake_model.script = [make_model_response(make_tool_call("shell", command=REPORT_COMMAND)), FINAL_RESPONSE]
    usage = project.run_spec(spec).usage
    assert usage.usd > 0.1 and usage.unpriced_tokens == 0
