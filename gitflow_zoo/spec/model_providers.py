"""The model providers that `zoo.yml` can name, and what each needs from the environment."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

type ProviderName = Literal["anthropic", "bedrock", "vertex", "foundry", "openai"]
type VariableNames = tuple[str, ...]

DEFAULT_MODEL = "claude-sonnet-5-6"
WEB_CAPABILITIES = ("web_search", "web_fetch")

FEDERATION_VARIABLES = ("ANTHROPIC_FEDERATION_RULE_ID", "ANTHROPIC_ORGANIZATION_ID")
OPTIONAL_FEDERATION_VARIABLES = ("ANTHROPIC_SERVICE_ACCOUNT_ID", "ANTHROPIC_WORKSPACE_ID")
FEDERATION_CREDENTIAL_SETS = (
    (*FEDERATION_VARIABLES, "ANTHROPIC_IDENTITY_TOKEN_FILE"),
    (*FEDERATION_VARIABLES, "ANTHROPIC_IDENTITY_TOKEN"),
    (*FEDERATION_VARIABLES, "ACTIONS_ID_TOKEN_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"),
)


class ProviderProfile(Struct, frozen=True, kw_only=True):
    default_model: str = DEFAULT_MODEL
    """Empty if an agent must name its model."""
    web_capabilities: tuple[str, ...] = ()
    credential_sets: tuple[VariableNames, ...]
    """Alternatives, in order of precedence. The generated workflows pass the first as secrets."""
    has_compatible_servers: bool = False
    """Whether `base_url` may name another party's server, which must not receive the default credentials."""
    base_url_variable: str
    required_settings: tuple[VariableNames, ...] = ()
    """For each setting, the variables of which one must be set."""
    workflow_variables: VariableNames
    """The repository variables that the generated workflows pass."""
    price_list_id: str
    """The provider's id in genai-prices."""
    extra_module: str | None = None
    """A module that the package extra with the provider's name installs."""


PROVIDER_PROFILES: dict[ProviderName, ProviderProfile] = {
    "anthropic": ProviderProfile(
        web_capabilities=WEB_CAPABILITIES,
        credential_sets=(("ANTHROPIC_API_KEY",), *FEDERATION_CREDENTIAL_SETS),
        has_compatible_servers=True,
        base_url_variable="ANTHROPIC_BASE_URL",
        workflow_variables=("ANTHROPIC_BASE_URL",),
        price_list_id="anthropic",
    ),
    "bedrock": ProviderProfile(
        default_model=f"global.anthropic.{DEFAULT_MODEL}",
        credential_sets=(
            ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
            ("AWS_BEARER_TOKEN_BEDROCK",),
            ("AWS_PROFILE",),
            ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
            ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
            ("AWS_CONTAINER_CREDENTIALS_FULL_URI",),
        ),
        base_url_variable="ANTHROPIC_BEDROCK_BASE_URL",
        required_settings=(("AWS_REGION", "AWS_DEFAULT_REGION"),),
        workflow_variables=("AWS_REGION",),
        price_list_id="aws",
        extra_module="boto3",
    ),
    "vertex": ProviderProfile(
        web_capabilities=("web_search",),
        credential_sets=(
            ("GOOGLE_CREDENTIALS",),
            ("GOOGLE_APPLICATION_CREDENTIALS",),
            ("CLOUDSDK_AUTH_ACCESS_TOKEN",),
        ),
        base_url_variable="ANTHROPIC_VERTEX_BASE_URL",
        required_settings=(("CLOUD_ML_REGION",), ("ANTHROPIC_VERTEX_PROJECT_ID",)),
        workflow_variables=("CLOUD_ML_REGION", "ANTHROPIC_VERTEX_PROJECT_ID"),
        price_list_id="google",
        extra_module="google.auth",
    ),
    "foundry": ProviderProfile(
        web_capabilities=WEB_CAPABILITIES,
        credential_sets=(("ANTHROPIC_FOUNDRY_API_KEY",),),
        base_url_variable="ANTHROPIC_FOUNDRY_BASE_URL",
        required_settings=(("ANTHROPIC_FOUNDRY_RESOURCE", "ANTHROPIC_FOUNDRY_BASE_URL"),),
        workflow_variables=("ANTHROPIC_FOUNDRY_RESOURCE", "ANTHROPIC_FOUNDRY_BASE_URL"),
        price_list_id="azure",
    ),
    "openai": ProviderProfile(
        default_model="",
        credential_sets=(("OPENAI_API_KEY",),),
        has_compatible_servers=True,
        base_url_variable="OPENAI_BASE_URL",
        workflow_variables=("OPENAI_BASE_URL",),
        price_list_id="openai",
        extra_module="openai",
    ),
}


def read_variable(environ: Mapping[str, str], *names: str) -> str | None:
    """Return the first non-blank value among `names`. GitHub Actions passes an undefined variable as empty."""
    return next(filter(None, (environ.get(name, "").strip() for name in names)), None)
