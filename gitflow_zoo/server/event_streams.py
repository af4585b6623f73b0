"""Server-sent event streams. Each subscriber has its own position, so a slow one blocks nothing."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Iterator

import msgspec

from gitflow_zoo.core.events import AnyEvent
from gitflow_zoo.engine.operations.watch_ledgers import LedgerTail
from gitflow_zoo.server.live_output import LiveOutputBuffer, build_chunk_json
from gitflow_zoo.storage.output_pipe import OutputPipeReader
from gitflow_zoo.views.event_log import format_event_headline

SSE_HEARTBEAT_SECONDS = 15
MAX_BATCH_EVENT_COUNT = 200
MAX_BUFFERED_OUTPUT_COUNT = 500
"""The number of output frames buffered for a slow subscriber. The oldest are dropped first."""


class _Subscriber:
    def __init__(self, tail: LedgerTail, seq: int) -> None:
        self.tail, self.seq = tail, seq
        self.output_frames: deque[bytes] = deque(maxlen=MAX_BUFFERED_OUTPUT_COUNT)
        self.update_event = asyncio.Event()


class EventBroadcaster:
    """Deliver ledger events and live task output to the subscribers of each run."""

    def __init__(self) -> None:
        self.subscribers: dict[str, set[_Subscriber]] = {}
        self.live_output = LiveOutputBuffer()
        self._is_closed = False

    async def stream_events(self, tail: LedgerTail, after_seq: int) -> AsyncIterator[bytes]:
        """Yield SSE frames for the events after `after_seq` and for live output, with heartbeats while idle.

        The stream ends when the broadcaster is closed or `tail` is invalidated.
        """
        subscriber, run_id = _Subscriber(tail, after_seq), tail.state.run
        self.subscribers.setdefault(run_id, set()).add(subscriber)
        try:
            yield b"retry: 1000\n\n"
            while not (self._is_closed or tail.is_invalidated):
                subscriber.update_event.clear()
                if subscriber.seq < tail.seq:
                    start_seq, subscriber.seq = subscriber.seq, min(tail.seq, subscriber.seq + MAX_BATCH_EVENT_COUNT)
                    yield b"".join(map(_encode_sse_frame, tail.state.events[start_seq : subscriber.seq]))
                    await asyncio.sleep(0)
                elif subscriber.output_frames:
                    yield b"".join(subscriber.output_frames.popleft() for _ in range(len(subscriber.output_frames)))
                else:
                    try:
                        await asyncio.wait_for(subscriber.update_event.wait(), SSE_HEARTBEAT_SECONDS)
                    except TimeoutError:
                        yield b": still here\n\n"
        finally:
            self.subscribers[run_id].remove(subscriber)
            if not self.subscribers[run_id]:
                del self.subscribers[run_id]

    def notify_subscribers(self) -> None:
        """Wake each subscriber that has unread events or whose stream must end."""
        for run_subscribers in self.subscribers.values():
            for subscriber in run_subscribers:
                if self._is_closed or subscriber.tail.is_invalidated or subscriber.seq < subscriber.tail.seq:
                    subscriber.update_event.set()

    def close(self) -> None:
        self._is_closed = True
        self.notify_subscribers()

    @contextlib.contextmanager
    def forward_task_output(self, reader: OutputPipeReader) -> Iterator[None]:
        """Open `reader`, and forward its messages to their runs' subscribers until the block exits."""
        loop = asyncio.get_running_loop()
        with reader.open_pipe() as pipe_fd:
            loop.add_reader(pipe_fd, self._forward_messages, reader)
            try:
                yield
            finally:
                loop.remove_reader(pipe_fd)

    def _forward_messages(self, reader: OutputPipeReader) -> None:
        for message in reader.read_messages():
            self.live_output.append_chunk(message)
            frame = b"event: output\ndata: %s\n\n" % msgspec.json.encode(build_chunk_json(message))
            for subscriber in self.subscribers.get(message.run, ()):
                subscriber.output_frames.append(frame)
                subscriber.update_event.set()


def _encode_sse_frame(event: AnyEvent) -> bytes:
    data = msgspec.json.encode(msgspec.to_builtins(event) | {"headline": format_event_headline(event)})
    return b"id: %d\ndata: %s\n\n" % (event.seq, data)
