"""The generated workflows give each provider its secrets, variables, extras and permissions, and no more."""

import pytest
import yaml

from gitflow_zoo.core.actions_names import DELIVERY_SECRETS
from gitflow_zoo.scaffold.action_source import ActionSource
from gitflow_zoo.scaffold.workflow_files import WORKFLOWS_DIRECTORY, write_workflow_files

SPEC = """
artifacts: {note: note.md}
roles: {writer: {kind: agent, capabilities: [file_write]}}
stages:
  write: {role: writer, prompt: Write., outputs: [note]}
  render: {run: 'true', foreach: '[1, 2]', shards: 2}
"""


def generate_jobs(project, agents_yaml, spec=SPEC):
    """Return the jobs that start a run, sync it and run a shard."""
    project.write_file("specs/notes.yml", spec)
    project.write_file("zoo.yml", f"agents: {{{agents_yaml}}}")
    write_workflow_files(project.path, ActionSource("acme/zoo", "v1"), is_source_explicit=False)
    paths = [project.path / WORKFLOWS_DIRECTORY / name for name in ("zoo-notes.yml", "zoo-engine.yml")]
    return [job for path in paths for job in yaml.safe_load(path.read_text())["jobs"].values()]


@pytest.mark.parametrize(
    ("agents_yaml", "secrets", "variables", "extras"),
    [
        ("a: {provider: bedrock}", "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY", "AWS_REGION", "bedrock"),
        ("a: {provider: bedrock, api_key_env: KEY}", "KEY", "AWS_REGION", "bedrock"),
        ("a: {provider: vertex}", "GOOGLE_CREDENTIALS", "CLOUD_ML_REGION ANTHROPIC_VERTEX_PROJECT_ID", "vertex"),
        (
            "a: {provider: foundry}",
            "ANTHROPIC_FOUNDRY_API_KEY",
            "ANTHROPIC_FOUNDRY_RESOURCE ANTHROPIC_FOUNDRY_BASE_URL",
            None,
        ),
        (
            "a: {fallback: b, mcp: {tools: serve}}, b: {provider: openai, model: m}",
            "ANTHROPIC_API_KEY OPENAI_API_KEY",
            "ANTHROPIC_BASE_URL OPENAI_BASE_URL",
            "mcp,openai",
        ),
        ("a: {preset: codex}", "CODEX_API_KEY", "OPENAI_BASE_URL", None),
    ],
)
def test_job_gets_what_its_providers_need(project, agents_yaml, secrets, variables, extras):
    start_job, sync_job, shard_job = generate_jobs(project, agents_yaml)
    expected_env = {name: f"${{{{ secrets.{name} }}}}" for name in (*secrets.split(), *DELIVERY_SECRETS)}
    expected_env |= {name: f"${{{{ vars.{name} }}}}" for name in variables.split()}
    for job in start_job, sync_job:
        step = job["steps"][-1]
        assert (step["env"], step["with"].get("extras")) == (expected_env, extras)
        assert "id-token" not in job["permissions"]
    assert "env" not in shard_job["steps"][-1]


def test_federation_replaces_key_with_id_token_only_in_jobs_that_call_model(project):
    jobs = generate_jobs(project, "a: {federation: true}")
    assert [job["permissions"].get("id-token") for job in jobs] == ["write", "write", None]
    env = jobs[1]["steps"][-1]["env"]
    assert env["ANTHROPIC_FEDERATION_RULE_ID"] == "${{ vars.ANTHROPIC_FEDERATION_RULE_ID }}"
    assert {name for name, value in env.items() if "secrets." in value} == set(DELIVERY_SECRETS)


def test_shard_that_calls_model_gets_id_token(project):
    spec = SPEC.replace("run: 'true'", "role: writer, prompt: Render.")
    assert generate_jobs(project, "a: {federation: true}", spec)[-1]["permissions"]["id-token"] == "write"
