"""Recent task output, kept in memory for the pages that poll for it."""

import time
from collections import OrderedDict, deque
from itertools import takewhile
from typing import Any

from gitflow_zoo.storage.output_pipe import OutputPipeMessage

MAX_BUFFERED_RUN_COUNT = 32
MAX_BUFFERED_CHUNK_COUNT = 2000
"""For each run. A chunk has at most about 700 characters."""


def build_chunk_json(message: OutputPipeMessage) -> dict[str, Any]:
    return {name: getattr(message, name) for name in ("task", "text", "round", "attempt", "offset")}


class LiveOutputBuffer:
    """The newest chunks of the runs that printed most recently. Use it only on the event loop."""

    def __init__(self) -> None:
        self._chunks_by_run: OrderedDict[str, deque[tuple[int, OutputPipeMessage]]] = OrderedDict()
        self.cursor = time.time_ns() // 1000
        """The index of the newest chunk. It starts at the time in microseconds, to exceed an earlier server's."""

    def append_chunk(self, message: OutputPipeMessage) -> None:
        self.cursor += 1
        chunks = self._chunks_by_run.setdefault(message.run, deque(maxlen=MAX_BUFFERED_CHUNK_COUNT))
        chunks.append((self.cursor, message))
        self._chunks_by_run.move_to_end(message.run)
        if len(self._chunks_by_run) > MAX_BUFFERED_RUN_COUNT:
            self._chunks_by_run.popitem(last=False)

    def list_chunks(self, run_id: str, after_cursor: int) -> list[dict[str, Any]]:
        """Return the buffered chunks of `run_id` with an index above `after_cursor`, oldest first."""
        new_chunks = takewhile(lambda chunk: chunk[0] > after_cursor, reversed(self._chunks_by_run.get(run_id, ())))
        return [build_chunk_json(message) for _, message in new_chunks][::-1]
