"""Sends one streamed request through the anthropic SDK."""

from collections.abc import Callable, Mapping

import anthropic
import httpx2

from gitflow_zoo.agents.providers import errors
from gitflow_zoo.agents.providers.anthropic.clients import create_sdk_client
from gitflow_zoo.agents.providers.anthropic.request import encode_request
from gitflow_zoo.agents.providers.anthropic.stream import StreamAccumulator
from gitflow_zoo.agents.providers.base import JsonObject, ModelLimits, ModelReply, ModelRequest, TransientModelError
from gitflow_zoo.agents.providers.limits import resolve_limits, select_model_entry
from gitflow_zoo.agents.providers.stream_reader import StreamReader
from gitflow_zoo.core.values import Usage
from gitflow_zoo.spec.agent_config import Agent

type _SdkStream = anthropic.AsyncStream[anthropic.types.RawMessageStreamEvent]


class AnthropicProvider:
    """The `ModelProvider` for every platform and server that implements the Messages API."""

    def __init__(self, agent: Agent, credentials: Mapping[str, str], environ: Mapping[str, str]) -> None:
        self._agent, self._credential_names = agent, tuple(credentials)
        self._sdk_client = create_sdk_client(agent, credentials, environ)
        self._base_url = str(self._sdk_client.base_url)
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
        max_tokens = self._agent.max_tokens or (await self.get_limits()).output_tokens
        accumulator = StreamAccumulator(self._agent, max_tokens)
        stream = await self._open_stream(encode_request(request, self._agent, max_tokens))

        def convert_api_error(error: Exception) -> Exception | None:
            return self._convert_status_error(error) if isinstance(error, anthropic.APIStatusError) else None

        reader = StreamReader(stream, accumulator, convert_api_error, self._base_url, "the Messages API")
        return await reader.read_reply(on_start, on_text, on_usage)

    async def _open_stream(self, arguments: JsonObject) -> _SdkStream:
        try:
            stream: _SdkStream = await self._sdk_client.messages.create(stream=True, **arguments)
        except anthropic.APIStatusError as error:
            raise self._convert_status_error(error) from None
        except (anthropic.APIError, httpx2.HTTPError) as error:
            raise errors.build_connection_error(error, self._base_url) from None
        except Exception as error:  # The SDK passes on the exceptions of each cloud's credential library.
            status = error.status_code if isinstance(error, anthropic.WorkloadIdentityError) else None
            if status and (status == 429 or status >= 500):
                raise TransientModelError(str(error)) from None
            raise errors.build_setup_error(error, self._agent, self._credential_names) from None
        return stream

    def _convert_status_error(self, error: anthropic.APIStatusError) -> Exception:
        failure = errors.parse_api_failure(error.status_code, error.response.headers, error.body)
        return errors.classify_api_failure(failure, self._agent, self._credential_names)

    async def _fetch_model_entry(self) -> JsonObject:
        client, model = self._sdk_client, self._agent.model
        if self._agent.provider != "anthropic" or not isinstance(client, anthropic.AsyncAnthropic):
            return {}
        try:
            return (await client.models.retrieve(model)).to_dict(warnings=False)
        except anthropic.NotFoundError:
            if not self._agent.is_self_hosted:
                return {}
        # llama.cpp and vLLM have only the list.
        return select_model_entry([entry.to_dict(warnings=False) for entry in (await client.models.list()).data], model)
