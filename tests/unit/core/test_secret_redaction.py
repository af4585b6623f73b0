"""Tests the collection, detection and redaction of secrets."""

import base64
import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gitflow_zoo.core.redaction import StreamRedactor, collect_secret_values, has_secret, redact_secrets
from gitflow_zoo.spec.agent_config import Agent, AgentCatalog, McpServer
from gitflow_zoo.spec.model import Stage, Workflow

PEM_KEY = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\nAQEFAASCBKcwggSjAgEAAoIB\n-----END KEY-----"


def test_declared_secrets_and_tokens_are_collected():
    workflow = Workflow(id="w", stages={"s": Stage(kind="command", secrets=("A", "UNSET"))})
    agent = Agent(name="a", secrets=("B",), api_key_env="C", mcp={"m": McpServer(command="x", secrets=("D",))})
    environ = {"A": "a\n", "B": "b", "C": "c", "D": "d", "GH_TOKEN": "e", "ACTIONS_RUNTIME_TOKEN": "f", "HOME": "g"}
    assert collect_secret_values(workflow, AgentCatalog(agents={"a": agent}), environ) == tuple("abcdef")


@pytest.mark.parametrize("encoded_secret", ['pa"ss/wörd!!', json.dumps('pa"ss/wörd!!'), "pa%22ss%2Fw%C3%B6rd%21%21"])
def test_secret_is_detected_in_plain_json_and_url_encodings(encoded_secret):
    assert has_secret(f"x{encoded_secret}x".encode(), ('pa"ss/wörd!!',))
    assert "pa" not in redact_secrets(encoded_secret, ('pa"ss/wörd!!',))


def test_base64_of_secret_with_trailing_newline_is_detected():
    assert has_secret(base64.b64encode(b"swordfish1\n"), ("swordfish1",))


def test_short_secret_is_not_detected_and_is_redacted_only_as_whole_word():
    secrets = ("1", "", "test")
    assert not has_secret(b"1 test", secrets)
    assert redact_secrets("1 of the tests: test", secrets) == "1 of the tests: ***"


def test_each_pem_line_except_boundaries_is_secret():
    redacted_text = redact_secrets(PEM_KEY.replace("\n", "\r\n  "), (PEM_KEY,))
    assert redacted_text.split() == ["-----BEGIN", "KEY-----", "***", "***", "-----END", "KEY-----"]
    assert has_secret(b"AQEFAASCBKcwggSjAgEAAoIB", (PEM_KEY,))
    assert not has_secret(b"-----BEGIN KEY-----", (PEM_KEY,))


def test_overlapping_secrets_are_fully_redacted():
    assert redact_secrets("(abcdefghij)", ("abcdefg", "defghij")) == "(***)"


@settings(derandomize=True, max_examples=60, database=None, deadline=None)
@given(st.lists(st.sampled_from(["abcabd", "abcabdef", "ab", "c", " ", PEM_KEY])), st.integers(1, 9))
def test_stream_redaction_matches_whole_text_redaction_for_any_chunk_size(parts, chunk_size):
    secrets, text = ("abcabd", "abcabdef", PEM_KEY), "".join(parts)
    redactor = StreamRedactor(secrets)
    chunks = [text[offset : offset + chunk_size] for offset in range(0, len(text), chunk_size)]
    streamed_text = "".join(map(redactor.feed, chunks)) + redactor.flush()
    assert streamed_text == redact_secrets(text, secrets)


def test_stream_redactor_buffers_only_possible_secret_prefix():
    assert StreamRedactor(("swordfish",)).feed("a long sword") == "a long "


@pytest.mark.parametrize("chunk_size", [1, 3, 100])
def test_secret_containing_ansi_color_codes_is_detected_and_redacted(chunk_size):
    text, secrets = "token=\x1b[31mtok_live\x1b[m\x1b[K_abcdef0123\n", ("tok_live_abcdef0123",)
    redactor = StreamRedactor(secrets)
    chunks = [text[offset : offset + chunk_size] for offset in range(0, len(text), chunk_size)]
    streamed_text = "".join(map(redactor.feed, chunks)) + redactor.flush()
    assert streamed_text == redact_secrets(text, secrets) == "token=***\n"
    assert has_secret(text.encode(), secrets)


@pytest.mark.parametrize("user", ["api", "user", "admin"])
def test_base64_secret_is_detected_at_any_alignment(user):
    assert has_secret(base64.b64encode(f"{user}:tok_live_abcdef0123".encode()), ("tok_live_abcdef0123",))


@pytest.mark.parametrize(
    ("secret", "text", "encoding"),
    [
        ("tok_live_abcdef0123", "key: tok_live_abcdef0123\n", "utf-32"),
        ("tok_live_abcdef0123", "key: tok_live_\x1b[0mabcdef0123\n", "utf-16"),
        ("tok/live/abcdef0123", "key: tok%2Flive%2Fabcdef0123\n", "utf-16"),
        ("größer-Schlüssel", "Das Kennwort für Müller ist größer-Schlüssel\n", "cp1252"),
        ("北京的秘密口令", "姓名,口令\n张三,北京的秘密口令\n", "gbk"),
    ],
)
def test_secret_is_detected_in_every_encoding_that_previews_decode(secret, text, encoding):
    assert has_secret(text.encode(encoding), (secret,))
    assert not has_secret(text.encode(encoding), ("another-secret",))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_secret_is_detected(encoding):
    assert has_secret("key: tok_live_abcdef0123".encode(encoding), ("tok_live_abcdef0123",))


@pytest.mark.parametrize(
    ("name", "value", "expected_text"),
    [
        ("HTTPS_PROXY", "http://al:pass%2fword@host:8080", "http://al:***@host:8080"),
        ("https_proxy", "al:p@ss:word@host:8080", "al:***@host:8080"),
        ("Http_Proxy", "http://al:pass/word@host", "http://al:***@host"),
        ("ALL_PROXY", "socks5://al:pw@host", "socks5://***host"),
        ("PIP_EXTRA_INDEX_URL", "https://a:first1@one/x https://b:second@two", "https://a:***@one/x https://b:***@two"),
        ("GOPROXY", "https://a:first1@one,https://b:second@two|direct", "https://a:***@one,https://b:***@two|direct"),
        ("UV_DEFAULT_INDEX", "name=https://0123456789abcdefghij@host/", "name=https://***@host/"),
        ("npm_config_registry", "https://al:abcdef@host/@scope/", "https://al:***@host/@scope/"),
        ("npm_config_registry", "https://registry:8080/npm/@scope/", "https://registry:8080/npm/@scope/"),
        ("HTTP_PROXY", "http://username@host", "http://username@host"),
    ],
)
def test_password_in_proxy_or_index_url_is_secret(name, value, expected_text):
    secrets = collect_secret_values(SimpleNamespace(stages={}), SimpleNamespace(agents={}), {name: value})
    assert redact_secrets(value, secrets) == expected_text
