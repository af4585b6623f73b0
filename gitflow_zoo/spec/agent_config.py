"""The data model of the agent catalog, `zoo.yml`."""

from collections.abc import Mapping
from typing import Literal

from gitflow_zoo.spec.model import SandboxLevel
from gitflow_zoo.spec.model_providers import (
    DEFAULT_MODEL,
    FEDERATION_CREDENTIAL_SETS,
    PROVIDER_PROFILES,
    ProviderName,
    ProviderProfile,
    VariableNames,
    read_variable,
)
from gitflow_zoo.spec.record import Record

MAX_ENV_VALUE_BYTES = 120_000
"""Linux rejects an argument or an environment variable of 128 KiB or more."""
BUILTIN_CAPABILITIES = ("file_read", "file_write", "web_search", "web_fetch", "forge_read", "shell")
PROGRAM_FORGE_READ_REASON = "only the built-in agent has forge_read, not an agent with `command` or `preset`"


type TranscriptMode = Literal["default", "full", "none"]
"""What transcripts contain. `default` stores only the size and hash of an external tool's result."""


class Price(Record, frozen=True, kw_only=True):
    """A model's prices in US dollars per million tokens. The cache prices default to `input`."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


class McpServer(Record, frozen=True, kw_only=True):
    """A server of tools: a `command` that uses standard input and output, or a `url` that uses Streamable HTTP."""

    command: str = ""
    url: str | None = None
    headers: dict[str, str] = {}
    """Sent to `url`. In a value, `${NAME}` stands for the secret of that name in `secrets`."""
    timeout: float = 120.0
    """The maximum duration of one call, in seconds."""
    tools: tuple[str, ...] | None = None
    """The names of the tools that the model may call, or None for all."""
    env: dict[str, str] = {}
    secrets: tuple[str, ...] = ()
    sandbox: SandboxLevel | None = None
    network: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ()


class Agent(Record, frozen=True, kw_only=True):
    """A model that is called through `provider` or, if `command` or `preset` is set, an external program."""

    name: str
    capabilities: tuple[str, ...] = ("file_read", "file_write", "web_search")
    provider: ProviderName = "anthropic"
    model: str = DEFAULT_MODEL
    """Empty for a preset that uses its program's default."""
    fallback: Agent | None = None
    """The agent whose model continues a conversation if this one's API stays unavailable."""
    command: str | None = None
    preset: Literal["claude-code", "codex", "gemini"] | None = None
    env: dict[str, str] = {}
    secrets: tuple[str, ...] = ()
    sandbox: SandboxLevel | None = None
    network: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ()
    base_url: str | None = None
    api_key_env: str | None = None
    federation: bool = False
    """Whether Actions jobs authenticate with their OIDC token in place of a key."""
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    max_tokens: int | None = None
    context_window: int | None = None
    max_turns: int = 200
    price: Price | None = None
    mcp: dict[str, McpServer] = {}
    """Each server's name is a capability of this agent: a stage that requires it gets the server's tools."""

    @property
    def is_program(self) -> bool:
        """Whether an external program does the work, in place of the built-in agent."""
        return bool(self.command or self.preset)

    @property
    def provider_profile(self) -> ProviderProfile:
        return PROVIDER_PROFILES[self.provider]

    @property
    def model_agents(self) -> tuple[Agent, ...]:
        """This agent and its fallbacks, in order of use. Empty for a program."""
        if self.is_program:
            return ()
        return (self, *self.fallback.model_agents) if self.fallback else (self,)

    @property
    def is_self_hosted(self) -> bool:
        """Whether `base_url` may name a server that only implements the provider's protocol."""
        return bool(self.base_url) and self.provider_profile.has_compatible_servers

    @property
    def credential_sets(self) -> tuple[VariableNames, ...]:
        """The alternative sets of variables that authenticate to the API. An empty set means no authentication.

        A self-hosted server has no default, so that a vendor's key is never sent to it implicitly.
        """
        if self.api_key_env:
            return ((self.api_key_env,),)
        if self.is_self_hosted:
            return FEDERATION_CREDENTIAL_SETS if self.federation else ((),)
        return self.provider_profile.credential_sets

    @property
    def api_key_variables(self) -> VariableNames:
        """The secrets that hold the default credentials of the model and of each fallback."""
        return tuple(name for agent in self.model_agents if not agent.federation for name in agent.credential_sets[0])

    @property
    def program_secret_variables(self) -> VariableNames:
        """The secrets of the agent's command or shell, and of its MCP servers."""
        return (*self.secrets, *(name for server in self.mcp.values() for name in server.secrets))

    @property
    def secret_variables(self) -> VariableNames:
        """The secrets that an Actions job needs for this agent."""
        return (*self.api_key_variables, *self.program_secret_variables)

    @property
    def modules_by_extra(self) -> dict[str, str]:
        """The package extras that the agent needs, each with a module that it installs."""
        modules: dict[str, str] = {
            agent.provider: module for agent in self.model_agents if (module := agent.provider_profile.extra_module)
        }
        return modules | ({"mcp": "mcp"} if self.mcp and not self.is_program else {})

    def find_credentials(self, environ: Mapping[str, str]) -> dict[str, str] | None:
        """Return the variables of the first of `credential_sets` that is complete in `environ`, or None if none is."""
        for names in self.credential_sets:
            if all(read_variable(environ, name) for name in names):
                return {name: environ[name].strip() for name in names}
        return None

    def resolve_base_url(self, environ: Mapping[str, str]) -> str | None:
        """Return the configured address of the API, or None for the provider's own."""
        return self.base_url or read_variable(environ, self.provider_profile.base_url_variable)


class AgentCatalog(Record, frozen=True, kw_only=True):
    """The contents of `zoo.yml`. `roles` maps role names to agent names."""

    agents: dict[str, Agent]
    roles: dict[str, str] = {}
    setup: str = ""
    transcripts: TranscriptMode = "default"
