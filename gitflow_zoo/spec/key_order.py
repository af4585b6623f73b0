"""Restores the order of object keys, which `jsonschema_rs` sorts in the schemas that it returns.

A model writes properties in the order of their schema, so an author's order is significant.
"""

from typing import Any


class KeyOrder:
    """The order of the keys of every object in some JSON documents."""

    def __init__(self) -> None:
        self._keys_by_key_set: dict[frozenset[str], list[str]] = {}

    def record_document(self, value: Any) -> None:
        if isinstance(value, dict):
            self._keys_by_key_set.setdefault(frozenset(value), list(value))
        for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            self.record_document(child)

    def restore_order(self, value: Any) -> Any:
        """Return a copy of `value` in which each object has the order of the first recorded one with the same keys."""
        if isinstance(value, dict):
            return {key: self.restore_order(value[key]) for key in self._keys_by_key_set.get(frozenset(value), value)}
        return [self.restore_order(child) for child in value] if isinstance(value, list) else value
