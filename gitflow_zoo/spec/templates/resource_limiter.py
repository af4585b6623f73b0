"""Memory and CPU limits for evaluating a template or an expression, and the formatting of its values."""

import math
from time import thread_time
from typing import Any
lazy import json

from gitflow_zoo.errors import TaskError

MAX_EVALUATION_BYTES = 160_000_000
"""The approximate total that one evaluation may allocate: enough to filter and print the largest artifact."""
MAX_EVALUATION_SECONDS = 5.0
LIST_ITEM_BYTES = 32


class ResourceLimiter:
    """Tracks the allocated bytes and the CPU time of one evaluation, and raises `TaskError` at either limit."""

    def __init__(self) -> None:
        self._remaining_bytes = MAX_EVALUATION_BYTES
        self._allocation_count = 0
        self._deadline = thread_time() + MAX_EVALUATION_SECONDS

    def check_allocation(self, size: int) -> None:
        """Raise `TaskError` if `size` bytes would exceed the limit. Call this before the value is created."""
        if size > self._remaining_bytes:
            raise TaskError("it allocates too much data; do this work in a `run` stage")

    def record_allocation(self, size: int) -> None:
        """Deduct `size` bytes from the limit, and periodically check the CPU deadline."""
        self.check_allocation(size)
        self._remaining_bytes -= size
        self._allocation_count += 1
        if not self._allocation_count % 16 and thread_time() > self._deadline:
            raise TaskError(f"it takes more than {MAX_EVALUATION_SECONDS:g} s; do this work in a `run` stage")

    def copy_as_json(self, value: Any) -> Any:
        """Return a copy of `value` as plain JSON data. A shared part counts once per occurrence, as in output."""
        if isinstance(value, str):
            self.record_allocation(len(value) + 2)
            return str(value)
        self.record_allocation(LIST_ITEM_BYTES // 4)
        if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        if isinstance(value, dict):
            return {self.copy_as_json(key): self.copy_as_json(item) for key, item in value.items()}
        if isinstance(value, list | tuple | range):
            return [self.copy_as_json(item) for item in value]
        # For an undefined value, Jinja raises a more specific error here.
        description = str(value) if isinstance(value, float) or not value else f"a {type(value).__name__}"
        raise TaskError(
            f"it gives {description or 'nothing'}, which is not JSON data; use text, a number, a list or an object"
        )

    def format_value(self, value: Any) -> str:
        """Return `value` as template output: a string unchanged, None as `none`, and anything else as JSON."""
        if value is None:
            return "none"
        if isinstance(value := self.copy_as_json(value), str):
            return value
        return json.dumps(value, ensure_ascii=False)


def describe_value_type(value: Any) -> str:
    """Return the type of `value` in the terms that the user documentation uses."""
    type_names = {
        type(None): "none",
        bool: "a boolean",
        int: "a number",
        float: "a number",
        str: "text",
        dict: "an object",
    }
    return type_names.get(type(value), "a list" if isinstance(value, list | tuple | range) else "this value")
