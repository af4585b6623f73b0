"""Reads and writes files in an attempt's scratch directory."""

import os
from pathlib import Path

MAX_SCRATCH_FILE_BYTES = 10_000_000


def write_scratch_file(scratch_directory: Path, name: str, data: bytes) -> str:
    """Create or overwrite the file `name` without following a symlink, and return its path."""
    path = f"{scratch_directory}/{name}"
    # Overwrite, then truncate: ext4 flushes a file to disk if it is truncated to zero before the write.
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    try:
        written_bytes = 0
        while written_bytes < len(data):
            written_bytes += os.write(descriptor, data[written_bytes:])
        os.ftruncate(descriptor, written_bytes)
    finally:
        os.close(descriptor)
    return path


def read_scratch_text(path: str) -> str:
    """Return the stripped text of a regular file that a program may have written, or "" if there is none.

    A symbolic link is not followed, because it could name a file that only the engine may read.
    """
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            return (file.read(MAX_SCRATCH_FILE_BYTES) or b"").decode("utf-8-sig", "replace").strip()
    except OSError:
        return ""
