"""Reads a streamed reply from either SDK."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace
lazy import anthropic
lazy import openai

from gitflow_zoo.agents.providers import errors
from gitflow_zoo.agents.providers.base import JsonObject, ModelReply
from gitflow_zoo.core.values import Usage

type SdkStream = anthropic.AsyncStream[Any] | openai.AsyncStream[Any]


class ReplyAccumulator(Protocol):
    has_started: bool

    @property
    def has_finished(self) -> bool: ...

    def apply_event(self, event: JsonObject) -> str:
        """Add `event` to the reply, and return its new text."""

    def compute_usage(self) -> Usage: ...

    def build_reply(self) -> ModelReply: ...


class StreamReader(NamedTuple):
    stream: SdkStream
    accumulator: ReplyAccumulator
    convert_api_error: Callable[[Exception], Exception | None]
    """Returns the error to raise if the API reported the given one in the stream, and otherwise None."""
    base_url: str
    protocol_name: str

    async def read_reply(
        self, on_start: Callable[[], None], on_text: Callable[[str], None], on_usage: Callable[[Usage], None]
    ) -> ModelReply:
        """Read and close the stream, with the callbacks and errors of `ModelProvider.stream_reply`."""
        accumulator, request_id = self.accumulator, errors.read_request_id(self.stream.response.headers)
        try:
            async with self.stream, aclosing(self._iter_text(on_start)) as texts:
                async for text in texts:
                    on_text(text)
        finally:
            if accumulator.has_started:
                on_usage(accumulator.compute_usage())
        if accumulator.has_finished:
            return replace(accumulator.build_reply(), request_id=request_id)
        if accumulator.has_started:
            raise errors.build_stream_error(request_id)
        raise errors.build_protocol_error(self.base_url, self.protocol_name)

    async def _iter_text(self, on_start: Callable[[], None]) -> AsyncGenerator[str]:
        accumulator = self.accumulator
        try:
            async for event in self.stream:
                had_started = accumulator.has_started
                text = accumulator.apply_event(event.to_dict(mode="json", warnings=False))
                if accumulator.has_started and not had_started:
                    on_start()
                if text:
                    yield text
        except Exception as error:  # A corrupt stream fails in the HTTP client, the JSON parser or botocore.
            if api_error := self.convert_api_error(error):
                raise api_error from None
            if accumulator.has_started:
                raise errors.build_stream_error(errors.read_request_id(self.stream.response.headers)) from None
            raise errors.build_connection_error(error, self.base_url) from None
