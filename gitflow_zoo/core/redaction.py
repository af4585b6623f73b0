"""Collect secret values, detect them in outputs and redact them from text that is printed or stored."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
lazy import binascii
lazy import json
lazy from urllib.parse import quote, unquote

from gitflow_zoo.core.text_sanitization import find_incomplete_escape_sequence, strip_control_sequences
from gitflow_zoo.spec.agent_config import AgentCatalog
from gitflow_zoo.spec.model import Workflow
lazy from gitflow_zoo.spec.parsing.file_content import decode_file_content

REDACTION_PLACEHOLDER = "***"
TOKEN_VARIABLE_NAMES = (
    "ACTIONS_ID_TOKEN_REQUEST_TOKEN",
    "ACTIONS_RUNTIME_TOKEN",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "ANTHROPIC_IDENTITY_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "CLOUDSDK_AUTH_ACCESS_TOKEN",
    "GH_ENTERPRISE_TOKEN",
    "GH_TOKEN",
    "GITEA_TOKEN",
    "GITHUB_ENTERPRISE_TOKEN",
    "GITHUB_TOKEN",
    "GOOGLE_CREDENTIALS",
    "ZOO_APP_KEY",
    "ZOO_TOKEN",
)

# Short values such as `1` or `true` occur in any text. Redacting them would corrupt the text and reveal them.
MIN_REDACTED_WORD_CHARACTERS = 4
"""A secret of at least this length is redacted where it occurs as a whole word."""
MIN_SECRET_CHARACTERS = 6
"""A secret of at least this length is redacted everywhere, and an output that contains it fails."""
MIN_SECRET_LINE_CHARACTERS = 16
"""An output also fails if it contains one line, of at least this length, of a multi-line secret."""
MIN_URL_TOKEN_CHARACTERS = 20
"""In a URL with no password, a user name of at least this length is treated as a token."""

_URL_VARIABLE_NAME_PATTERN = re.compile("PROXY|INDEX|REGISTRY|MIRROR", re.IGNORECASE)
# The second alternative accepts an unencoded `/` in a password, but not a port that is followed by a path with an `@`.
_USER_INFO_PATTERN = r"://([^\s/]+|[^\s/:]*:(?!\d*/)\S+)@"


def collect_secret_values(
    workflow: Workflow | None, catalog: AgentCatalog, environ: Mapping[str, str]
) -> tuple[str, ...]:
    """Return the values in `environ` of `TOKEN_VARIABLE_NAMES` and of every stage, agent and MCP server secret.

    The passwords in the URLs of proxies and package indexes are included.
    """
    variable_names = set(TOKEN_VARIABLE_NAMES)
    for stage in workflow.stages.values() if workflow else ():
        variable_names.update(stage.secrets)
    for agent in catalog.agents.values():
        variable_names.update(agent.secret_variables)
    values = {environ.get(name, "").strip() for name in variable_names}
    for name in filter(_URL_VARIABLE_NAME_PATTERN.search, environ):
        # A proxy's scheme is optional.
        has_implied_scheme = name.upper().endswith("_PROXY") and "://" not in environ[name]
        values.update(_iter_url_passwords("://" * has_implied_scheme + environ[name].strip()))
    return tuple(sorted(values - {""}))


def _iter_url_passwords(urls: str) -> Iterator[str]:
    """Yield the password of each URL in the list `urls`, both as it is written and percent-decoded."""
    for user_info in re.findall(_USER_INFO_PATTERN, re.sub(r"[,|](?=\w+://)", " ", urls)):
        user, _, password = user_info.partition(":")
        if len(unquote(password)) >= MIN_SECRET_CHARACTERS:
            yield from (password, unquote(password))
        elif password:
            # A short password occurs in any text, so it is a secret only together with its user name.
            yield f"{user_info}@"
        if len(user) >= MIN_URL_TOKEN_CHARACTERS and not password:
            yield from (user, unquote(user))


def has_secret(data: bytes, secrets: tuple[str, ...]) -> bool:
    """Return True if `data` contains one of `secrets`: verbatim, encoded or split by terminal escape sequences."""
    variants = _get_detection_variants(secrets)
    haystacks = [data]
    # Previews and prompts show the decoded text, which can differ from `data` only if it is not plain ASCII.
    if variants and (b"\0" in data or not data.isascii()):
        text, encoding, _ = decode_file_content(data)
        haystacks += [text.encode()] if text and encoding != "utf-8" else []
    haystacks += [
        _encode_text(strip_control_sequences(haystack.decode(errors="replace")))
        for haystack in haystacks
        if variants and b"\x1b[" in haystack
    ]
    return any(variant in haystack for haystack in haystacks for variant in variants)


def redact_secrets(text: str, secrets: tuple[str, ...]) -> str:
    """Return `text` with `secrets` replaced by `REDACTION_PLACEHOLDER`. Use `StreamRedactor` for chunked text."""
    # Control sequences are stripped before text is displayed, which would reassemble a secret that they split.
    if secrets and (stripped := strip_control_sequences(text)) != text and any(_find_secret_spans(stripped, secrets)):
        text = stripped
    parts, position = [], 0
    for start, end in sorted(_find_secret_spans(text, secrets)):
        if start >= position:
            parts += [text[position:start], REDACTION_PLACEHOLDER]
        position = max(position, end)
    return "".join(parts) + text[position:]


def redact_url_credentials(text: str) -> str:
    """Return `text` with the user name and password of each URL replaced by `REDACTION_PLACEHOLDER`."""
    return re.sub(r"(?<=://)[^/\s]+(?=@)", REDACTION_PLACEHOLDER, text)


class StreamRedactor:
    """Redacts secrets and strips control sequences from a text stream.

    It buffers only the trailing text that could be the start of a secret or of an escape sequence.
    """

    def __init__(self, secrets: tuple[str, ...]) -> None:
        self._secrets = secrets
        self._pending_text = ""

    def feed(self, chunk: str) -> str:
        """Append `chunk` to the stream and return the redacted text that is now safe to emit."""
        text = self._pending_text + chunk
        incomplete_sequence = find_incomplete_escape_sequence(text)
        text = strip_control_sequences(text.removesuffix(incomplete_sequence))
        split_index = min(
            (_find_partial_match_start(text, variant) for variant in _get_redaction_variants(self._secrets)),
            default=len(text),
        )
        for start, end in sorted(_find_secret_spans(text, self._secrets), reverse=True):
            if start < split_index < end:
                split_index = start
        self._pending_text = text[split_index:] + incomplete_sequence
        return redact_secrets(text[:split_index], self._secrets)

    def flush(self) -> str:
        """Return the buffered text, redacted, and clear the buffer."""
        text, self._pending_text = self._pending_text, ""
        return redact_secrets(text, self._secrets)


def _find_partial_match_start(text: str, variant: str) -> int:
    """Return the start of the longest suffix of `text` that is a prefix of `variant`, or `len(text)` if none is."""
    start = text.find(variant[0], max(0, len(text) - len(variant)))
    while start >= 0 and not variant.startswith(text[start:]):
        start = text.find(variant[0], start + 1)
    return len(text) if start < 0 else start


def _find_secret_spans(text: str, secrets: tuple[str, ...]) -> Iterator[tuple[int, int]]:
    for variant in _get_redaction_variants(secrets):
        start = text.find(variant)
        while start >= 0:
            end = start + len(variant)
            if len(variant) >= MIN_SECRET_CHARACTERS or not (
                text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
            ):
                yield start, end
            start = text.find(variant, end)


@lru_cache(maxsize=8)
def _get_redaction_variants(secrets: tuple[str, ...]) -> frozenset[str]:
    return frozenset(_generate_secret_variants(secrets, MIN_REDACTED_WORD_CHARACTERS, MIN_REDACTED_WORD_CHARACTERS))


@lru_cache(maxsize=8)
def _get_detection_variants(secrets: tuple[str, ...]) -> frozenset[bytes]:
    utf16_variants = (
        secret.encode("utf-16-le", "replace")[:-1] for secret in secrets if len(secret) >= MIN_SECRET_CHARACTERS
    )
    text_variants = _generate_secret_variants(secrets, MIN_SECRET_CHARACTERS, MIN_SECRET_LINE_CHARACTERS)
    return frozenset({*map(_encode_text, text_variants), *utf16_variants})


def _generate_secret_variants(secrets: tuple[str, ...], min_length: int, min_line_length: int) -> Iterator[str]:
    """Yield each secret verbatim, JSON-escaped, URL-encoded, Base64-encoded and line by line."""
    for secret in map(str.strip, secrets):
        if len(secret) >= min_length:
            yield secret
        if len(secret) >= MIN_SECRET_CHARACTERS:
            data = _encode_text(secret)
            yield json.dumps(secret)[1:-1]
            yield json.dumps(secret, ensure_ascii=False)[1:-1]
            yield quote(data, safe="")
            # Base64 encodes 3-byte groups, so the secret's first and last bytes may share a group with adjacent data.
            for suffix in (data[offset:] for offset in range(3)):
                if len(complete_groups := suffix[: len(suffix) // 3 * 3]) >= MIN_SECRET_CHARACTERS:
                    yield binascii.b2a_base64(complete_groups, newline=False).decode()
        for line in map(str.strip, secret.splitlines()):
            # PEM header and footer lines are identical in every key.
            if len(line) >= min_line_length and not line.startswith("-----"):
                yield line


def _encode_text(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
