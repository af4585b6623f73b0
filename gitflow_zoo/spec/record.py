"""The base class of stored values."""

from msgspec import Struct


class Record(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An immutable value that can be stored in a ledger."""
