"""Validation of environment variables, secrets and capabilities, shared by specs and `zoo.yml`."""

from gitflow_zoo.spec.agent_config import BUILTIN_CAPABILITIES, MAX_ENV_VALUE_BYTES
from gitflow_zoo.spec.diagnostics import DiagnosticReport, find_closest_name, quote_value
from gitflow_zoo.spec.parsing.mapping_types import ParsedSection

_FORGE_TOKEN_VARIABLES = (
    "GITEA_TOKEN",
    "GITHUB_TOKEN",
    "GH_TOKEN",
    "GITHUB_ENTERPRISE_TOKEN",
    "GH_ENTERPRISE_TOKEN",
    "ZOO_APP_KEY",
    "ZOO_TOKEN",
)


def check_env_and_secrets(section: ParsedSection, report: DiagnosticReport) -> None:
    """Report reserved names and oversized values in `env`, and secrets that are forge tokens or are also in `env`."""
    env = section.get("env", {})
    for name in env:
        if name.startswith("ZOO_"):
            report.add_error(
                env.locate_key(name),
                f"{quote_value(name)}: names that start with ZOO_ are set by the engine; rename it",
            )
        elif len(env[name].encode()) > MAX_ENV_VALUE_BYTES:
            report.add_error(
                env.locate_value(name),
                f"a variable holds at most {MAX_ENV_VALUE_BYTES:,} bytes; keep this value in a file",
            )
    for key, names in (("secrets", section.get("secrets", ())), ("api_key_env", [section.get("api_key_env", "")])):
        for name in names:
            if name.upper() in _FORGE_TOKEN_VARIABLES:
                message = (
                    f"{name} could approve gates, so no task may receive it; use a separate token under another name"
                )
                report.add_error(section.locate_value(key), message)
            elif name in env:
                report.add_error(section.locate_value(key), f"{quote_value(name)} is also set in `env`; keep one")


def check_capabilities(section: ParsedSection, report: DiagnosticReport) -> None:
    """Report misspellings of built-in capabilities. Any other name is accepted, because it may be an MCP server's."""
    for name in section.get("capabilities", ()):
        if name in BUILTIN_CAPABILITIES or name in section.get("mcp", ()):
            continue
        reversed_name = "_".join(reversed(name.split("_")))
        if (
            closest_name := find_closest_name(name, BUILTIN_CAPABILITIES, 0.85)
            or find_closest_name(reversed_name, BUILTIN_CAPABILITIES, 0.85)
            or _find_same_length_capability(name)
        ):
            report.add_error(
                section.locate_value("capabilities"),
                f"unknown capability {quote_value(name)}; did you mean {quote_value(closest_name)}?",
            )


def _find_same_length_capability(name: str) -> str | None:
    candidates = [capability for capability in BUILTIN_CAPABILITIES if len(capability) == len(name)]
    return find_closest_name(name, candidates, 0.8)
