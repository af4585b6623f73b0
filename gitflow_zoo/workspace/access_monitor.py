"""Tells a workspace which paths nothing has touched since their last comparison, so that it can skip them.

It never decides what has changed: `StatSnapshot` does. Without inotify, or after a lost event, every path is compared.
"""

import contextlib
import ctypes
import errno
import os
import re
import struct
import sys
import weakref
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from gitflow_zoo.core.values import iter_parent_directories
from gitflow_zoo.workspace.stat_snapshot import ROOT_PATH, SnapshotDiff, StatSnapshot

MAX_WATCH_LIMIT_FRACTION = 0.75
"""The share of the user's inotify watches that one process may take. Stages and editors need some too."""
MIN_KERNEL_VERSION = (6, 5)
"""Older kernels report no event for a write through an overlay, which a stage can mount in its own namespace."""

_IN_MODIFY, _IN_ATTRIB, _IN_CLOSE_WRITE, _IN_OPEN = 0x2, 0x4, 0x8, 0x20
_IN_MOVE, _IN_CREATE, _IN_DELETE, _IN_DELETE_SELF, _IN_MOVE_SELF = 0xC0, 0x100, 0x200, 0x400, 0x800
_IN_Q_OVERFLOW, _IN_IGNORED, _IN_DONT_FOLLOW = 0x4000, 0x8000, 0x2000000
_INODE_MASK = _IN_ATTRIB | _IN_DELETE_SELF | _IN_MOVE_SELF | _IN_DONT_FOLLOW
_FILE_MASK = _INODE_MASK | _IN_MODIFY | _IN_CLOSE_WRITE | _IN_OPEN
"""A write through `mmap` has no event of its own, so opening a file counts as touching it."""
_DIRECTORY_MASK = _INODE_MASK | _IN_MOVE | _IN_CREATE | _IN_DELETE
_EVENT_HEADER = struct.Struct("iIII")

_libc = ctypes.CDLL(None, use_errno=True)
_monitors: weakref.WeakKeyDictionary[AccessMonitor, int] = weakref.WeakKeyDictionary()
"""The number of watches that each of this process's monitors needs."""


class AccessMonitor:
    """Watches every file as well as every directory, because a write through a hard link notifies only the file."""

    def __init__(self, root: Path, snapshot: StatSnapshot) -> None:
        """Raise `OSError` if inotify is unavailable, or allows too few watches."""
        path_count = len(snapshot.files) + len(snapshot.directories)
        if sum(_monitors.copy().values()) + path_count > read_watch_limit() * MAX_WATCH_LIMIT_FRACTION:
            raise OSError(f"inotify allows too few watches for {path_count} paths")
        if (descriptor := _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) < 0:
            raise OSError(ctypes.get_errno(), "inotify_init1 failed")
        weakref.finalize(self, os.close, descriptor)
        _monitors[self] = path_count
        self._descriptor, self._root, self._snapshot = descriptor, root, snapshot
        self._paths_by_watch: dict[int, str] = {}
        self._touched_paths = {*snapshot.directories, *snapshot.files}

    def mark_touched(self, paths: Iterable[str]) -> None:
        """Register `paths`, which were added to the snapshot and so have no watch yet."""
        self._touched_paths.update(paths)

    def list_touched_directories(self) -> list[str]:
        self._read_events()
        return [path for path in self._touched_paths if path in self._snapshot.directories]

    def compute_diff(self) -> SnapshotDiff:
        """Compare the touched paths with the snapshot. After an `OSError`, this monitor must be discarded."""
        self._read_events()
        files, directories = self._snapshot
        paths = {path for path in self._touched_paths if path in files or path in directories}
        parents = {parent[:-1] for path in paths for parent in iter_parent_directories(path)}
        paths |= {ROOT_PATH, *filter(directories.__contains__, parents)}
        self._touched_paths = set()
        # Watch before comparing, so that no change can fall between the two.
        for path in paths:
            self._add_watch(path, _FILE_MASK if path in files else _DIRECTORY_MASK)
        self._add_watch("..", _IN_MOVE_SELF)
        diff = self._snapshot.compute_diff(self._root, paths)
        self._touched_paths.update(diff.modified, diff.deleted, diff.original_directory_modes)
        self._touched_paths.update(path.rpartition("/")[0] or ROOT_PATH for path in diff.added)
        return diff

    def _add_watch(self, path: str, mask: int) -> None:
        """Watch `path`, or mark it as touched if it is missing or unreadable. Raise `OSError` if no watch is left."""
        if (watch := _libc.inotify_add_watch(self._descriptor, os.fsencode(f"{self._root}/{path}"), mask)) >= 0:
            # An inode has one watch. Through a link, `path` may have taken over that of another path.
            if (previous_path := self._paths_by_watch.get(watch, path)) != path:
                self._touched_paths.add(previous_path)
            self._paths_by_watch[watch] = path
        elif (error_number := ctypes.get_errno()) in (errno.ENOSPC, errno.ENOMEM):
            raise OSError(error_number, "inotify_add_watch failed")
        else:
            self._touched_paths.add(path)

    def _read_events(self) -> None:
        has_lost_track = False
        for watch, mask in self._iter_events():
            if path := self._paths_by_watch.get(watch):
                self._touched_paths.add(path)
            # The content of a moved directory gets no events.
            is_moved_directory = mask & _IN_MOVE_SELF and path not in self._snapshot.files
            has_lost_track |= bool(mask & _IN_Q_OVERFLOW or is_moved_directory)
            if mask & _IN_IGNORED:
                self._paths_by_watch.pop(watch, None)
        if has_lost_track:
            self._touched_paths.update(self._snapshot.directories, self._snapshot.files)

    def _iter_events(self) -> Iterator[tuple[int, int]]:
        """Yield the watch descriptor and the mask of each queued event."""
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self._descriptor, 1 << 16):
                offset = 0
                while offset < len(data):
                    watch, mask, _, name_length = _EVENT_HEADER.unpack_from(data, offset)
                    offset += _EVENT_HEADER.size + name_length
                    yield watch, mask


@cache
def read_watch_limit() -> int:
    """Return the user's maximum number of watches, or 0 on a system whose events cannot be relied on."""
    kernel_version = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if sys.platform != "linux" or kernel_version < MIN_KERNEL_VERSION:
        return 0
    return int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())
