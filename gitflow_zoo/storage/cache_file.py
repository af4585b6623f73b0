"""A JSON file in zoo's state directory that only saves work, so that it may be missing, damaged or unwritable."""

import contextlib
import os

import msgspec

from gitflow_zoo.git.repository import GitRepository


class CacheFile[Value]:
    """Stores a dictionary whose values have `value_type`. Among concurrent writers, the last one wins."""

    def __init__(self, repo: GitRepository, name: str, value_type: type[Value]) -> None:
        self._repo, self._name, self._value_type = repo, name, value_type

    def read_entries(self) -> dict[str, Value]:
        """Return the stored entries, or an empty dictionary if the file cannot be read or decoded."""
        try:
            content = (self._repo.common_dir / "zoo" / self._name).read_bytes()
            return msgspec.json.decode(content, type=dict[str, self._value_type])  # type: ignore[name-defined]
        except OSError, ValueError, RecursionError:
            return {}

    def write_entries(self, entries: dict[str, Value]) -> None:
        with contextlib.suppress(OSError):
            path = self._repo.ensure_state_directory() / self._name
            temporary_path = path.with_suffix(f".{os.urandom(4).hex()}.part")
            try:
                temporary_path.write_bytes(msgspec.json.encode(entries))
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)
