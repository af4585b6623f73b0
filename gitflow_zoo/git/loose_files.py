"""Create the files of loose objects, and make files durable."""

import contextlib
import os
import zlib
from collections.abc import Sequence

FSYNC_BATCH_FILE_COUNT = 32
MAX_WRITE_ATTEMPT_COUNT = 3


def write_loose_file(path: str, encoded_object: bytes) -> bool:
    """Write `encoded_object` atomically to `path`. Return False if the file existed."""
    with contextlib.suppress(OSError):
        # Like git, update the mtime of an existing object so that `git gc` does not prune it.
        os.utime(path)
        return False
    content = zlib.compress(encoded_object, 1)
    for _ in range(MAX_WRITE_ATTEMPT_COUNT - 1):
        # A concurrent `git prune` deletes temporary files and empty directories.
        with contextlib.suppress(FileNotFoundError):
            _replace_file(path, content)
            return True
    _replace_file(path, content)
    return True


def _replace_file(path: str, content: bytes) -> None:
    temporary_path = f"{os.path.dirname(path)}/tmp_obj_{os.urandom(6).hex()}"
    descriptor = create_object_file(temporary_path)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.rename(temporary_path, path)
    except OSError:
        os.unlink(temporary_path)
        raise


def create_object_file(path: str) -> int:
    """Create the read-only file `path` and, if necessary, its directory. Return a descriptor for writing."""
    try:
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o444)
    except FileNotFoundError:
        with contextlib.suppress(FileExistsError):
            os.mkdir(directory := os.path.dirname(path))
            # Copy the mode, so that a group-shared repository stays group-writable.
            os.chmod(directory, os.stat(os.path.dirname(directory)).st_mode)
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o444)


def fsync_paths(paths: Sequence[str]) -> None:
    for start in range(0, len(paths), FSYNC_BATCH_FILE_COUNT):
        with contextlib.ExitStack() as stack:
            descriptors = []
            for path in paths[start : start + FSYNC_BATCH_FILE_COUNT]:
                # A missing file has been packed, and git fsyncs its packs.
                with contextlib.suppress(FileNotFoundError):
                    descriptors.append(descriptor := os.open(path, os.O_RDONLY))
                    stack.callback(os.close, descriptor)
            # On Linux this starts writeback without blocking, so the disk receives the writes as one batch.
            with contextlib.suppress(AttributeError, OSError):
                for descriptor in descriptors:
                    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            for descriptor in descriptors:
                os.fsync(descriptor)
