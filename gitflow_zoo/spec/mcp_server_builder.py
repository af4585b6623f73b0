"""Validation of an MCP server's section in `zoo.yml`."""

import re
from typing import Any
from urllib.parse import urlsplit

from gitflow_zoo.spec.agent_config import BUILTIN_CAPABILITIES, McpServer
from gitflow_zoo.spec.compiler.access_checks import check_env_and_secrets
from gitflow_zoo.spec.diagnostics import DiagnosticReport, quote_value
from gitflow_zoo.spec.parsing.mapping_types import ParsedSection

SECRET_REFERENCE_PATTERN = re.compile(r"\$\{(\w+)\}")
HEADER_VALUE_PATTERN = re.compile(r"[\t -~]+")
_KEYS_BY_TRANSPORT = {"command": ("env", "sandbox", "network", "mounts"), "url": ("headers",)}


def build_mcp_server(name: str, section: ParsedSection, report: DiagnosticReport) -> McpServer | None:
    """Return the server that `section` describes, or None if it cannot be parsed."""
    check_env_and_secrets(section, report)
    if name in BUILTIN_CAPABILITIES:
        report.add_error(section.location, f"{quote_value(name)} is a built-in capability; rename the server")
    if section.has_errors:
        return None
    _check_transport_keys(section, report)
    if "url" in section:
        if message := _find_url_error(section["url"]):
            report.add_error(section.locate_value("url"), message)
        _check_headers(section, report)
    if section.get("tools") == ():
        report.add_error(section.locate_value("tools"), "`tools` is empty; list tools, or remove it to allow all")
    mappings: dict[str, Any] = {key: dict(section.get(key, {})) for key in ("env", "headers")}
    return McpServer(**section | mappings)


def _check_transport_keys(section: ParsedSection, report: DiagnosticReport) -> None:
    if "command" in section and "url" in section:
        report.add_error(section.locate_key("url"), "this MCP server has both `command` and `url`; keep one")
    elif "url" not in section and not section.get("command", "").strip():
        report.add_error(section.location, "this MCP server has no `command` or `url`; add one")
    else:
        other_transport = "command" if "url" in section else "url"
        for key in section.select_keys(*_KEYS_BY_TRANSPORT[other_transport]):
            report.add_error(
                section.locate_key(key), f"`{key}` applies only to a server with a `{other_transport}`; remove it"
            )


def has_valid_host(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _find_url_error(url: str) -> str | None:
    """Return why `url` is unusable, or None. The message omits `url`, which may contain a credential."""
    if "${" in url:
        return "`url` cannot reference a secret; send it in `headers`"
    if not has_valid_host(url):
        return "`url` has no valid host or port; correct it"
    return (
        "`url` cannot contain a user name or a password; send them in `headers`"
        if "@" in urlsplit(url).netloc
        else None
    )


def _check_headers(section: ParsedSection, report: DiagnosticReport) -> None:
    headers = section.get("headers", {})
    for header_name, value in headers.items():
        location = headers.locate_value(header_name)
        if not HEADER_VALUE_PATTERN.fullmatch(value):
            report.add_error(location, "a header's value must be ASCII; encode the other characters")
        if "${" in SECRET_REFERENCE_PATTERN.sub("", value):
            report.add_error(location, "a reference to a secret has the form ${NAME}; correct it")
        for secret_name in SECRET_REFERENCE_PATTERN.findall(value):
            if secret_name not in section.get("secrets", ()):
                report.add_error(location, f"{quote_value(secret_name)} is not in this server's `secrets`; add it")
