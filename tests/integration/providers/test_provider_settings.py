"""The validation of providers, fallbacks and presets in `zoo.yml`, and the checks before any work."""

import pytest

from gitflow_zoo.core.redaction import collect_secret_values
from gitflow_zoo.engine.tasks import agent_requirements
from gitflow_zoo.engine.tasks.agent_requirements import describe_missing_requirement
from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.agent_catalog import load_catalog
from gitflow_zoo.spec.loader import load_spec
from gitflow_zoo.views.dry_run import describe_agent

SPEC = """
artifacts: {note: note.md}
roles: {writer: {kind: agent, capabilities: [%s]}}
stages: {write: {role: writer, prompt: Write., outputs: [note]}}
"""
AWS_KEYS = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}
FEDERATION_IDS = {"ANTHROPIC_FEDERATION_RULE_ID": "rule", "ANTHROPIC_ORGANIZATION_ID": "organization"}
ACTIONS = {"GITHUB_ACTIONS": "true"}


@pytest.fixture
def load_agents(tmp_path):
    def load_yaml(agents_yaml):
        (tmp_path / "zoo.yml").write_text(f"agents: {{{agents_yaml}}}")
        return load_catalog(tmp_path).agents

    return load_yaml


@pytest.mark.parametrize(
    ("agents_yaml", "message"),
    [
        ("a: {provider: bedrok}", "bedrock"),
        ("a: {provider: openai}", "no default model; add `model`"),
        ("a: {base_url: 'http://127.0.0.1:abc'}", "no valid host or port"),
        ("a: {max_tokens: 9000, context_window: 8000}", "exceeds `context_window`"),
        ("a: {provider: bedrock, capabilities: [web_search]}", "bedrock has no web_search"),
        ("a: {provider: vertex, capabilities: [web_fetch]}", "vertex has no web_fetch"),
        ("a: {provider: bedrock, federation: true}", "only to the provider anthropic"),
        ("a: {federation: true, api_key_env: KEY}", "cannot be combined with `federation`"),
        ("a: {fallback: spar}, spare: {}", "unknown agent.*spare"),
        ("a: {fallback: a}", "cycle, a -> a"),
        ("a: {fallback: b}, b: {fallback: c}, c: {fallback: b}", "cycle, b -> c -> b"),
        ("a: {fallback: b}, b: {command: x}", "`b` is a program"),
        ("a: {fallback: b}, b: {preset: codex}", "`b` is a program"),
        ("a: {command: x, fallback: b}, b: {}", "`fallback` applies only to a model"),
        ("a: {command: x, provider: openai}", "`provider` applies only to a model"),
        ("a: {preset: codex, command: x}", "`command` cannot be combined with a `preset`"),
        ("a: {preset: codex, max_turns: 3}", "`max_turns` cannot be combined with a `preset`"),
    ],
)
def test_invalid_agent_is_reported_once(load_agents, agents_yaml, message):
    with pytest.raises(Refused, match=message) as error_info:
        load_agents(agents_yaml)
    assert str(error_info.value).count("zoo.yml:") == 1


@pytest.mark.parametrize(
    ("fields", "has_web_search", "description"),
    [
        ("", True, "claude-sonnet-5-6 through anthropic"),
        ("provider: bedrock", False, "global.anthropic.claude-sonnet-5-6 through bedrock"),
        ("provider: vertex", True, "claude-sonnet-5-6 through vertex"),
        ("provider: openai, model: m", False, "m through openai"),
        ("model: m, fallback: b", True, "m through anthropic, falling back to b: n through foundry"),
        ("preset: codex", True, "preset codex"),
        ("preset: codex, model: m, price: {input: 1, output: 2}", True, "preset codex with m"),
    ],
)
def test_defaults_depend_on_provider(load_agents, fields, has_web_search, description):
    agent = load_agents(f"a: {{{fields}}}, b: {{provider: foundry, model: n}}")["a"]
    assert ("web_search" in agent.capabilities, describe_agent(agent)) == (has_web_search, description)


@pytest.mark.parametrize(
    ("fields", "secrets"),
    [
        ("preset: claude-code", ("ANTHROPIC_API_KEY",)),
        ("preset: codex, secrets: [NPM_TOKEN]", ("NPM_TOKEN", "CODEX_API_KEY")),
        ("preset: gemini, sandbox: process", ("GEMINI_API_KEY",)),
        ("preset: claude-code, secrets: [CLAUDE_CODE_OAUTH_TOKEN]", ("CLAUDE_CODE_OAUTH_TOKEN",)),
        ("preset: codex, secrets: [OPENAI_API_KEY]", ("OPENAI_API_KEY",)),
        ("preset: gemini, sandbox: process, secrets: []", ("GEMINI_API_KEY",)),
    ],
)
def test_preset_gets_its_key_unless_it_has_another_login(load_agents, fields, secrets):
    agent = load_agents(f"a: {{{fields}}}")["a"]
    assert (agent.secrets, agent.secret_variables, agent.model) == (secrets, secrets, "")


@pytest.mark.parametrize(
    ("fields", "environ", "message"),
    [
        ("", {}, "the agent `a` needs ANTHROPIC_API_KEY; export it where zoo runs"),
        ("", FEDERATION_IDS | {"ANTHROPIC_IDENTITY_TOKEN": "token"}, None),
        ("", FEDERATION_IDS, "needs an identity token"),
        ("federation: true", ACTIONS, "ANTHROPIC_ORGANIZATION_ID; add them to the repository's variables"),
        ("federation: true", {"ANTHROPIC_API_KEY": "key"}, None),
        ("provider: bedrock", {"ANTHROPIC_API_KEY": "key"}, "or else AWS_BEARER_TOKEN_BEDROCK or AWS_PROFILE"),
        ("provider: bedrock", AWS_KEYS | ACTIONS, "needs AWS_REGION; add it to the repository's variables"),
        ("provider: bedrock", AWS_KEYS | {"AWS_DEFAULT_REGION": "eu-west-1"}, None),
        ("provider: vertex", {"GOOGLE_CREDENTIALS": "{}"}, "CLOUD_ML_REGION and ANTHROPIC_VERTEX_PROJECT_ID"),
        ("provider: foundry", {"ANTHROPIC_FOUNDRY_API_KEY": "key"}, "needs ANTHROPIC_FOUNDRY_RESOURCE"),
        ("provider: foundry, base_url: 'http://127.0.0.1:9'", {"ANTHROPIC_FOUNDRY_API_KEY": "key"}, None),
        ("provider: openai, model: m, base_url: 'http://127.0.0.1:9/v1'", {}, None),
        ("fallback: b", {"ANTHROPIC_API_KEY": "key"}, "`a` falls back to `b`, which needs OPENAI_API_KEY"),
        ("fallback: b", {"ANTHROPIC_API_KEY": "key", "OPENAI_API_KEY": "key"}, None),
    ],
)
def test_missing_requirement_is_named_with_its_fix(load_agents, fields, environ, message):
    agent = load_agents(f"a: {{{fields}}}, b: {{provider: openai, model: m, secrets: [UNUSED]}}")["a"]
    description = describe_missing_requirement(agent, environ)
    assert message in description if message else description is None


def test_missing_extra_of_fallback_is_named(load_agents, monkeypatch):
    monkeypatch.setattr(agent_requirements, "find_spec", lambda name: None)
    agent = load_agents("a: {fallback: b}, b: {provider: openai, model: m}")["a"]
    environ = {"ANTHROPIC_API_KEY": "key", "OPENAI_API_KEY": "key"}
    assert "pip install '.[openai]'" in describe_missing_requirement(agent, environ)


def test_cloud_credentials_are_secrets_but_settings_are_not(tmp_path):
    (tmp_path / "flow.yml").write_text(SPEC % "file_write")
    names = ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "GOOGLE_CREDENTIALS", "ANTHROPIC_FOUNDRY_API_KEY"]
    environ = {name: name.lower() for name in [*names, "AWS_REGION", "AWS_PROFILE", "ANTHROPIC_ORGANIZATION_ID"]}
    secrets = collect_secret_values(load_spec(tmp_path / "flow.yml").workflow, load_catalog(tmp_path), environ)
    assert set(secrets) == {name.lower() for name in names}


@pytest.mark.parametrize(
    ("capability", "message"),
    [("file_write, web_search", "a lacks web_search"), ("file_write", "needs AWS_ACCESS_KEY_ID")],
)
def test_run_is_refused_before_any_work(project, capability, message):
    project.commit_files({"zoo.yml": "agents: {a: {provider: bedrock, base_url: 'http://127.0.0.1:9'}}"})
    with pytest.raises(Refused, match=message):
        project.run_spec(SPEC % capability)
    assert project.run_git("branch", "--list", "zoo/*") == ""
