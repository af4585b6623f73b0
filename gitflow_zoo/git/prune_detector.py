"""Detect that `git prune`, which `git gc` also runs, has deleted objects while this process was writing."""

import contextlib
import os
import threading
import time

from gitflow_zoo.git.loose_files import create_object_file

PRUNE_WAIT_TIMEOUT_SECONDS = 10.0


class PruneDetector:
    """Watches two empty sentinel files, which are older than every object that this process writes.

    `git prune` deletes temporary files with the same expiry as unreachable objects. It visits `objects/00` first and
    `objects` last, so one sentinel shows that it has started and the other that it has finished.
    """

    def __init__(self, objects_directory: str) -> None:
        name = f"tmp_obj_zoo_{os.urandom(6).hex()}"
        self._sentinel_paths = f"{objects_directory}/00/{name}", f"{objects_directory}/{name}"
        self._lock = threading.Lock()
        self._has_sentinels = False
        """Whether both sentinels existed at the end of the last poll."""
        self.is_watching = False
        self.has_detected_prune = False
        """Whether `poll_sentinels` has ever returned True."""

    def poll_sentinels(self) -> bool:
        """Create the missing sentinels. Return True if a prune may have run since the previous call.

        First wait for a prune that is still deleting, because it would delete restored objects again.
        """
        with self._lock:
            deadline = time.monotonic() + PRUNE_WAIT_TIMEOUT_SECONDS
            while (missing_paths := self._list_missing_paths()) == [self._sentinel_paths[0]]:
                if not self._has_sentinels or time.monotonic() > deadline:
                    break
                time.sleep(0.005)
            for path in missing_paths:
                # If this fails, as on a full disk, every later call assumes a prune.
                with contextlib.suppress(OSError):
                    os.close(create_object_file(path))
            self._has_sentinels = not (missing_paths and self._list_missing_paths())
            was_pruned = self.is_watching and bool(missing_paths)
            self.is_watching = True
            self.has_detected_prune |= was_pruned
            return was_pruned

    def _list_missing_paths(self) -> list[str]:
        return [path for path in self._sentinel_paths if not os.access(path, os.F_OK)]

    def remove_sentinels(self) -> None:
        with self._lock:
            self.is_watching = False
            for path in self._sentinel_paths:
                with contextlib.suppress(OSError):
                    os.unlink(path)
