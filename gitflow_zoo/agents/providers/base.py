"""The `ModelProvider` interface, and the provider-neutral types of a conversation with a model."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct

from gitflow_zoo.core.values import Usage
from gitflow_zoo.errors import TaskError

type JsonObject = dict[str, Any]

MAX_REQUEST_ATTEMPT_COUNT = 7
MAX_CONNECT_ATTEMPT_COUNT = 3
CONTEXT_OVERFLOW_MESSAGE = "is too large for the model's context; give it less to read, or split a stage with `foreach`"


class TextPart(Struct, frozen=True):
    text: str


class ImagePart(Struct, frozen=True):
    media_type: str
    base64_data: str


class DocumentPart(Struct, frozen=True):
    media_type: str
    base64_data: str


type ContentPart = TextPart | ImagePart | DocumentPart


class ToolDefinition(Struct, frozen=True):
    name: str
    description: str
    input_schema: JsonObject


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: JsonObject
    arguments_error: str | None = None
    """Why the model's arguments could not be parsed. Such a call must not be executed."""


class ToolResult(Struct, frozen=True):
    call_id: str
    content: tuple[ContentPart, ...]
    is_error: bool = False

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content if isinstance(part, TextPart))


type MessagePart = ContentPart | ToolCall | ToolResult


class Message(Struct, frozen=True):
    """One message of a conversation. Tool calls occur in assistant messages, and their results in user messages."""

    role: Literal["user", "assistant"]
    content: tuple[MessagePart, ...]
    shared_part_count: int = 0
    """The number of leading parts that other conversations also start with, which a provider should cache."""
    provider_payload: object = None
    """Data that the provider needs to send its own reply back, such as thinking blocks. Opaque to all other code.

    It is valid only while the system prompt, the tools and all earlier messages are unchanged.
    """
    agent_name: str = ""
    """The agent whose model wrote this message. Only that agent's provider receives `provider_payload`."""


class ModelRequest(Struct, frozen=True, kw_only=True):
    system_prompt: str
    messages: Sequence[Message]
    tools: Sequence[ToolDefinition] = ()
    capabilities: Sequence[str] = ()
    """The capabilities that the stage requires. The provider enables those that it implements as server tools."""


type StopReason = Literal[
    "end_turn", "tool_calls", "paused", "max_tokens", "refusal", "context_overflow", "schema_violation", "unknown"
]
"""Why a reply ended. After `paused`, the model continues when the conversation is sent again."""


class ModelReply(Struct, frozen=True):
    message: Message | None
    """None if the reply has no content to add to the conversation."""
    stop_reason: StopReason
    stop_detail: str = ""
    """The explanation of a `refusal`, or the provider's name for an `unknown` reason."""
    model: str = ""
    usage: Usage = Usage()
    request_id: str = ""
    server_tool_calls: tuple[ToolCall, ...] = ()
    """The calls of tools that the API runs itself."""
    has_pending_server_call: bool = False
    """Whether the API runs one of those calls only on the next request, which may then add only tool results."""

    @property
    def text(self) -> str:
        parts = self.message.content if self.message else ()
        return "".join(part.text for part in parts if isinstance(part, TextPart)).strip()

    @property
    def tool_calls(self) -> list[ToolCall]:
        parts = self.message.content if self.message else ()
        return [part for part in parts if isinstance(part, ToolCall)]


class ModelLimits(Struct, frozen=True):
    context_tokens: int
    """The maximum size of a request."""
    output_tokens: int
    """The maximum size of a reply."""


class ContextOverflowError(TaskError):
    """A request or its reply exceeded the model's context or the API's size limit. A shorter one may succeed."""


class ModelUnavailableError(TaskError):
    """The API cannot serve requests for now, so a fallback may continue the conversation."""


class TransientModelError(Exception):
    """A request failed in a way that a retry may fix."""

    def __init__(
        self,
        message: str,
        *,
        retry_after_seconds: float | None = None,
        max_attempt_count: int = MAX_REQUEST_ATTEMPT_COUNT,
    ) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds
        self.max_attempt_count = max_attempt_count


class ModelProvider(Protocol):
    """One model API. `ModelClient` adds the budget, retries, fallback and redaction that all providers share."""

    async def stream_reply(
        self,
        request: ModelRequest,
        on_start: Callable[[], None],
        on_text: Callable[[str], None],
        on_usage: Callable[[Usage], None],
    ) -> ModelReply:
        """Send `request` once, and pass the reply's text to `on_text` as it arrives.

        Call `on_start` once when the response begins, from which time the API's prompt cache has the request.
        Call `on_usage` once with the priced usage if a reply started, even if the stream fails or is cancelled.
        Raise `TransientModelError` if a retry may succeed, and `TaskError` for any other failure.
        """

    async def get_limits(self) -> ModelLimits:
        """Return the model's limits, with the agent's overrides. A failed lookup yields defaults, not an error."""

    async def close(self) -> None: ...
