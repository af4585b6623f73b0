"""Sends one streamed request through the openai SDK."""

from collections.abc import Callable, Mapping

import openai
from openai.types.chat import ChatCompletionChunk

from gitflow_zoo.agents.providers import errors
from gitflow_zoo.agents.providers.base import JsonObject, ModelLimits, ModelReply, ModelRequest
from gitflow_zoo.agents.providers.connection import build_client_options, get_api_key
from gitflow_zoo.agents.providers.limits import resolve_limits, select_model_entry
from gitflow_zoo.agents.providers.openai.request import encode_request
from gitflow_zoo.agents.providers.openai.stream import StreamAccumulator
from gitflow_zoo.agents.providers.stream_reader import StreamReader
from gitflow_zoo.core.values import Usage
from gitflow_zoo.spec.agent_config import Agent

type _SdkStream = openai.AsyncStream[ChatCompletionChunk]

DEFAULT_OPENAI_BASE_URL = "https://api.openai.com/v1"


class OpenAIProvider:
    """The `ModelProvider` for every server that implements the Chat Completions API."""

    def __init__(self, agent: Agent, credentials: Mapping[str, str], environ: Mapping[str, str]) -> None:
        self._agent, self._credential_names = agent, tuple(credentials)
        self._base_url = agent.resolve_base_url(environ) or DEFAULT_OPENAI_BASE_URL
        options = build_client_options(agent, self._base_url)
        self._sdk_client = openai.AsyncOpenAI(api_key=get_api_key(credentials), **options)
        self._limits: ModelLimits | None = None

    async def close(self) -> None:
        await self._sdk_client.close()

    async def get_limits(self) -> ModelLimits:
        self._limits = self._limits or await resolve_limits(self._agent, self._base_url, self._fetch_model_entry)
        return self._limits

    async def stream_reply(
        self,
        request: ModelRequest,
        on_start: Callable[[], None],
        on_text: Callable[[str], None],
        on_usage: Callable[[Usage], None],
    ) -> ModelReply:
        body = encode_request(request, self._agent)
        accumulator, stream = StreamAccumulator(self._agent, body), await self._open_stream(body)

        def convert_api_error(error: Exception) -> Exception | None:
            if type(error) is not openai.APIError:
                return None
            return self._convert_error(errors.STREAM_ERROR_STATUS, stream.response.headers, error.body)

        reader = StreamReader(stream, accumulator, convert_api_error, self._base_url, "the Chat Completions API")
        return await reader.read_reply(on_start, on_text, on_usage)

    async def _open_stream(self, body: JsonObject) -> _SdkStream:
        try:
            stream: _SdkStream = await self._sdk_client.chat.completions.create(stream=True, **body)
        except openai.APIStatusError as error:
            raise self._convert_error(error.status_code, error.response.headers, error.body) from None
        except openai.APIError as error:
            raise errors.build_connection_error(error, self._base_url) from None
        except Exception as error:  # An invalid address or key can fail in any layer below the SDK.
            raise errors.build_setup_error(error, self._agent, self._credential_names) from None
        return stream

    def _convert_error(self, status: int, headers: Mapping[str, str], body: object) -> Exception:
        # The SDK has removed the outer object, so a string is the message.
        failure = errors.parse_api_failure(status, headers, {"error": body} if isinstance(body, str) else body)
        return errors.classify_api_failure(failure, self._agent, self._credential_names)

    async def _fetch_model_entry(self) -> JsonObject:
        if self._base_url == DEFAULT_OPENAI_BASE_URL:  # Its entries have no limits.
            return {}
        entries = [entry.to_dict(warnings=False) for entry in (await self._sdk_client.models.list()).data]
        return select_model_entry(entries, self._agent.model)
