"""Each way to authenticate, and that a vendor's key goes to no other server."""

import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from gitflow_zoo.errors import TaskError
from tests.fakes.messages_api import make_model_response, make_text_block

AWS_KEY_VARIABLES = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}


def respond_with_text(_request):
    return make_model_response(make_text_block("Hello."))


def build_service_account_json(api, account):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    fields = {"client_email": f"{account}@example.com", "private_key": key.decode(), "token_uri": f"{api.url}/token"}
    return json.dumps({"type": "service_account"} | fields)


@pytest.mark.parametrize(("platform", "path"), [("anthropic", ""), ("openai", "/v1")])
def test_compatible_server_gets_only_the_key_that_is_named(start_api, open_client, monkeypatch, platform, path):
    api = start_api(platform, respond_with_text)
    environ = dict.fromkeys(["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENAI_ADMIN_KEY"], "private-key")
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    open_client(platform, environ, base_url=api.url + path).request_reply()
    open_client(platform, environ | {"KEY": "own-key"}, base_url=api.url + path, api_key_env="KEY").request_reply()
    assert "private-key" not in str(api.http_requests)
    assert api.request_headers[1]["authorization"] == "Bearer own-key"


@pytest.mark.parametrize("platform", ["anthropic", "bedrock", "vertex", "foundry", "openai"])
def test_client_without_credentials_sends_no_request(start_api, open_client, platform):
    api = start_api(platform)
    environ = {name: value for name, value in api.environ.items() if "KEY" not in name and "TOKEN" not in name}
    with pytest.raises(TaskError, match="has no credentials"):
        open_client(platform, environ).request_reply()
    assert api.http_requests == []


def test_bedrock_signs_with_session_token(start_api, open_client):
    api = start_api("bedrock", respond_with_text)
    open_client("bedrock", api.environ | {"AWS_SESSION_TOKEN": "fake-session"}).request_reply()
    assert api.request_headers[0]["x-amz-security-token"] == "fake-session"


def test_bedrock_refusal_of_signature_names_variables(start_api, open_client):
    api = start_api("bedrock")
    with pytest.raises(TaskError, match=r"signature.*AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"):
        open_client("bedrock", api.environ | {"AWS_SECRET_ACCESS_KEY": "wrong"}).request_reply()


def test_bedrock_api_key_takes_precedence(start_api, open_client, monkeypatch):
    api = start_api("bedrock", respond_with_text)
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", api.api_key)
    open_client("bedrock", api.environ | {"AWS_BEARER_TOKEN_BEDROCK": api.api_key}).request_reply()
    assert api.request_headers[0]["authorization"] == f"Bearer {api.api_key}"


def test_bedrock_uses_named_profile_and_reports_unknown_one(start_api, open_client, tmp_path):
    api = start_api("bedrock", respond_with_text)
    keys = f"aws_access_key_id = {api.access_key_id}\naws_secret_access_key = {api.secret_access_key}\n"
    (tmp_path / "aws-credentials").write_text(f"[work]\n{keys}")
    environ = api.environ | AWS_KEY_VARIABLES
    assert open_client("bedrock", environ | {"AWS_PROFILE": "work"}).request_reply().text == "Hello."
    with pytest.raises(TaskError, match=r"\(absent\) could not be found.*AWS_PROFILE"):
        open_client("bedrock", environ | {"AWS_PROFILE": "absent"}).request_reply()


def test_bedrock_marks_last_block_for_cache(start_api, open_client):
    api = start_api("bedrock", respond_with_text)
    open_client("bedrock", api.environ).request_reply()
    assert api.requests[0]["messages"][-1]["content"][-1]["cache_control"] == {"type": "ephemeral"}


def test_vertex_uses_service_account_from_variable_or_file(start_api, open_client, tmp_path):
    api = start_api("vertex", respond_with_text)
    path = tmp_path / "account.json"
    path.write_text(build_service_account_json(api, "zoo"))
    for variables in {"GOOGLE_CREDENTIALS": path.read_text()}, {"GOOGLE_APPLICATION_CREDENTIALS": str(path)}:
        environ = api.environ | {"CLOUDSDK_AUTH_ACCESS_TOKEN": ""} | variables
        assert open_client("vertex", environ).request_reply().text == "Hello."


def test_vertex_refusal_of_service_account_is_reported(start_api, open_client):
    api = start_api("vertex")
    environ = api.environ | {"GOOGLE_CREDENTIALS": build_service_account_json(api, "stranger")}
    with pytest.raises(TaskError, match=r"account not found.*GOOGLE_CREDENTIALS"):
        open_client("vertex", environ).request_reply()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GOOGLE_CREDENTIALS", "not JSON"),
        ("GOOGLE_CREDENTIALS", "[]"),
        ("GOOGLE_CREDENTIALS", '{"type": "service_account"}'),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/absent.json"),
    ],
)
def test_invalid_google_credentials_name_their_variable(start_api, open_client, name, value):
    with pytest.raises(TaskError, match=f"cannot call vertex.*{name}"):
        open_client("vertex", start_api("vertex").environ | {name: value}).request_reply()


def test_single_use_identity_token_serves_every_client(start_api, open_client, tmp_path):
    api = start_api("federation", respond_with_text)
    (tmp_path / "token").write_text("identity-token-from-file\n")
    variables = {"ANTHROPIC_IDENTITY_TOKEN_FILE": str(tmp_path / "token"), "ANTHROPIC_SERVICE_ACCOUNT_ID": "svac_1"}
    for _ in range(2):
        open_client("federation", api.environ | variables).request_reply()
    [exchange] = api.exchanges
    assert (exchange["assertion"], exchange["service_account_id"]) == ("identity-token-from-file", "svac_1")


def test_actions_job_requests_new_identity_token_when_access_token_expires(start_api, open_client):
    api = start_api("federation", respond_with_text)
    api.token_lifetime_seconds = 1
    client = open_client("federation", api.build_actions_environ(), federation=True, max_tokens=100)
    assert ([client.request_reply().text for _ in range(2)], len(api.exchanges)) == (["Hello."] * 2, 2)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"ANTHROPIC_FEDERATION_RULE_ID": "fdrl_other"}, "Token exchange failed"),
        ({"ANTHROPIC_IDENTITY_TOKEN_FILE": "/absent"}, "/absent"),
        ({"ACTIONS_ID_TOKEN_REQUEST_TOKEN": "wrong"}, "OIDC endpoint returned status 401"),
    ],
)
def test_failed_federation_names_cause(start_api, open_client, variables, cause):
    api = start_api("federation")
    with pytest.raises(TaskError, match=f"{cause}.*ANTHROPIC_FEDERATION_RULE_ID"):
        open_client("federation", api.build_actions_environ() | variables).request_reply()


def test_key_takes_precedence_over_federation(start_api, open_client):
    api = start_api("anthropic", respond_with_text)
    federated_environ = start_api("federation").environ
    open_client("anthropic", federated_environ | api.environ, federation=True).request_reply()
    assert api.request_headers[0]["authorization"] == "Bearer sk-fake-api-key"
