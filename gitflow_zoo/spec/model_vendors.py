"""The variables through which programs, such as coding CLIs, get a model vendor's key and address."""

from collections.abc import Iterable

from msgspec import Struct


class ModelVendor(Struct, frozen=True):
    preset: str
    key_variables: tuple[str, ...]
    """The first is the preset's default."""
    base_url_variable: str
    default_base_url: str


MODEL_VENDORS = {
    "anthropic": ModelVendor(
        "claude-code",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
        "ANTHROPIC_BASE_URL",
        "https://api.anthropic.com",
    ),
    "openai": ModelVendor("codex", ("CODEX_API_KEY", "OPENAI_API_KEY"), "OPENAI_BASE_URL", "https://api.openai.com/v1"),
    "gemini": ModelVendor(
        "gemini",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
        "https://generativelanguage.googleapis.com",
    ),
}


def list_base_url_variables(key_names: Iterable[str]) -> list[str]:
    """Return the variables that set the address for the known keys among `key_names`."""
    names = set(key_names)
    return [vendor.base_url_variable for vendor in MODEL_VENDORS.values() if not names.isdisjoint(vendor.key_variables)]
