"""Specs and scripted replies for runs with the built-in agent."""

import json

from tests.fakes.messages_api import extract_request_text, make_model_response, make_text_block, make_tool_call

FINAL_RESPONSE = make_model_response(make_text_block("Finished."))
SHELL_ROLE_KEYS = {"roles": {"writer": {"kind": "agent", "capabilities": ["file_read", "file_write", "shell"]}}}
AGENT_APPROVER_KEYS = {"roles": {"writer": "agent", "critic": "agent"}, "gates": {"review": {"approver": "critic"}}}


def build_agent_spec(path="draft.md", **stage_overrides):
    """Return a spec whose stage `write` outputs the artifact `draft` at `path`, and has a gate."""
    stage = {"role": "writer", "prompt": "Write.", "outputs": ["draft"], "gate": "review"} | stage_overrides
    return {
        "budget": {"usd": 100},
        "artifacts": {"draft": path},
        "roles": {"writer": {"kind": "agent"}},
        "gates": {"review": {}},
        "stages": {"write": stage},
    }


def configure_agent(project, catalog_keys=None, **agent_keys):
    project.write_files({"zoo.yml": json.dumps({"agents": {"a": agent_keys}} | (catalog_keys or {}))})


def make_create_call(path, content="text\n"):
    return make_tool_call("create_file", path=path, content=content)


def get_first_message_text(request):
    return extract_request_text(request["messages"][0])


def read_artifact_files(project, artifact="draft"):
    """Return what `zoo show` prints, by path."""
    with project.open_zoo() as zoo:
        return {file.path: file.read().decode() for file in zoo.files("r1", artifact)}
