"""Validates the `agents` of `zoo.yml`, and builds an `Agent` from each."""

import math
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from gitflow_zoo.spec.agent_config import PROGRAM_FORGE_READ_REASON, Agent, Price
from gitflow_zoo.spec.compiler.access_checks import check_capabilities, check_env_and_secrets
from gitflow_zoo.spec.diagnostics import DiagnosticReport
from gitflow_zoo.spec.mcp_server_builder import build_mcp_server, has_valid_host
from gitflow_zoo.spec.model_providers import PROVIDER_PROFILES, WEB_CAPABILITIES
from gitflow_zoo.spec.model_vendors import MODEL_VENDORS
from gitflow_zoo.spec.parsing.mapping_types import ParsedSection

_BUILTIN_AGENT_KEYS = (
    "provider",
    "fallback",
    "base_url",
    "api_key_env",
    "federation",
    "effort",
    "max_tokens",
    "max_turns",
    "context_window",
    "mcp",
)


def build_agents(
    sections: Mapping[str, ParsedSection], default_capabilities: tuple[str, ...], report: DiagnosticReport
) -> dict[str, Agent]:
    """Return the agent of each of `sections`, linked to its fallback. Add all errors to `report`."""
    agents = {name: _build_agent(name, section, default_capabilities, report) for name, section in sections.items()}
    fallback_names = {
        name: fallback_name
        for name, section in sections.items()
        if not agents[name].is_program and (fallback_name := _resolve_fallback_name(section, agents, report))
    }

    def link_fallbacks(path: list[str]) -> Agent:
        agent, fallback_name = agents[path[-1]], fallback_names.get(path[-1])
        if fallback_name == path[0]:
            message = f"the fallbacks form a cycle, {' -> '.join([*path, path[0]])}; remove one of them"
            report.add_error(sections[agent.name].locate_value("fallback"), message)
            del fallback_names[agent.name]
        if fallback_name is None or fallback_name in path:
            return agent
        return replace(agent, fallback=link_fallbacks([*path, fallback_name]))

    return {name: link_fallbacks([name]) for name in agents}


def _resolve_fallback_name(section: ParsedSection, agents: Mapping[str, Agent], report: DiagnosticReport) -> str | None:
    name = section.resolve_reference("fallback", "agent", agents, report)
    if name and agents[name].is_program:
        message = f"the agent `{name}` is a program, which cannot continue a conversation; name an agent with a model"
        report.add_error(section.locate_value("fallback"), message)
        return None
    return name


def _build_agent(
    name: str, section: ParsedSection, default_capabilities: tuple[str, ...], report: DiagnosticReport
) -> Agent:
    check_env_and_secrets(section, report)
    check_capabilities(section, report)
    # A program would need the forge's token, or a channel to the engine from its sandbox.
    if section.select_keys("preset", "command") and "forge_read" in section.get("capabilities", ()):
        report.add_error(section.locate_value("capabilities"), f"{PROGRAM_FORGE_READ_REASON}; remove it")
    fields: dict[str, Any] = {"capabilities": tuple(name for name in default_capabilities if name != "forge_read")}
    if "preset" in section:
        _reject_keys(section, ("command", *_BUILTIN_AGENT_KEYS), "cannot be combined with a `preset`", report)
        fields |= {"model": ""} | section | {"secrets": _list_preset_secrets(section)}
    elif "command" in section:
        reason = "applies only to a model, but this agent has a `command`"
        _reject_keys(section, ("model", "price", *_BUILTIN_AGENT_KEYS), reason, report)
        fields |= section
    else:
        fields |= _build_provider_defaults(section, default_capabilities, report) | section
    servers = {}
    for server_name, server_section in section.get("mcp", {}).items():
        if server := build_mcp_server(server_name, server_section, report):
            servers[server_name] = server
    price_section = section.get("price")
    price = None
    if price_section is not None and not price_section.has_errors:
        price = Price(**{key: float(usd) for key, usd in price_section.items()})
    fields |= {
        "capabilities": tuple(dict.fromkeys((*fields["capabilities"], *servers))),
        "env": dict(section.get("env", {})),
        "fallback": None,
        "mcp": servers,
        "price": price,
    }
    return Agent(name=name, **fields)


def _reject_keys(section: ParsedSection, keys: tuple[str, ...], reason: str, report: DiagnosticReport) -> None:
    for key in section.select_keys(*keys):
        report.add_error(section.locate_key(key), f"`{key}` {reason}; remove one of them")


def _list_preset_secrets(section: ParsedSection) -> tuple[str, ...]:
    """Return `secrets` with the preset's key, unless the agent names another of the same vendor."""
    secrets = tuple(section.get("secrets", ()))
    key_names = next(vendor.key_variables for vendor in MODEL_VENDORS.values() if vendor.preset == section["preset"])
    has_key = any(name in secrets or name in section.get("env", ()) for name in key_names)
    return secrets if has_key else (*secrets, key_names[0])


def _build_provider_defaults(
    section: ParsedSection, default_capabilities: tuple[str, ...], report: DiagnosticReport
) -> dict[str, Any]:
    """Return the default model and capabilities of the section's provider, and report what it does not support."""
    provider = section.get("provider", "anthropic")
    profile = PROVIDER_PROFILES[provider]
    if not profile.default_model and "model" not in section and not section.has_errors:
        report.add_error(section.locate_value("provider"), f"the provider {provider} has no default model; add `model`")
    unsupported_capabilities = [name for name in WEB_CAPABILITIES if name not in profile.web_capabilities]
    for name in section.get("capabilities", ()):
        if name in unsupported_capabilities:
            message = f"the provider {provider} has no {name}; remove it, or get such a tool from an MCP server"
            report.add_error(section.locate_value("capabilities"), message)
    if "base_url" in section and not has_valid_host(section["base_url"]):
        report.add_error(section.locate_value("base_url"), "`base_url` has no valid host or port; correct it")
    if section.get("max_tokens", 0) > section.get("context_window", math.inf):
        report.add_error(section.locate_value("max_tokens"), "`max_tokens` exceeds `context_window`; lower it")
    if section.get("federation"):
        _reject_keys(section, ("api_key_env",), "cannot be combined with `federation`", report)
        if provider != "anthropic":
            message = f"`federation` applies only to the provider anthropic, not to {provider}; remove it"
            report.add_error(section.locate_key("federation"), message)
    capabilities = [name for name in default_capabilities if name not in unsupported_capabilities]
    return {"model": profile.default_model, "capabilities": capabilities}
