"""The objects that a process holds in memory: trees that are not written yet, and copies of written objects."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable

MAX_DEFERRED_TREE_BYTES = 16 * 2**20
MAX_RECENT_OBJECT_BYTES = 32 * 2**20
ENTRY_OVERHEAD_BYTES = 250
"""The approximate memory that one entry needs in addition to the object's content."""


class DeferredTrees:
    """Thread-safe storage for trees that stay off the disk until git or a stored record needs them.

    Most trees, such as that of a workspace, are never committed. On disk they would be unreachable objects.
    """

    def __init__(self, write_tree: Callable[[bytes], object]) -> None:
        self._write_tree = write_tree
        self._trees: OrderedDict[str, tuple[bytes, list[str]]] = OrderedDict()
        """The content of each tree and the ids of its deferred subtrees, oldest first."""
        self._size_bytes = 0
        self._lock = threading.RLock()

    def get_content(self, oid: str) -> bytes | None:
        return tree[0] if (tree := self._trees.get(oid)) else None

    def add_tree(self, oid: str, content: bytes, subtree_oids: Iterable[str]) -> None:
        """Store a tree. Above `MAX_DEFERRED_TREE_BYTES`, persist the oldest trees."""
        with self._lock:
            if oid not in self._trees:
                self._trees[oid] = content, list(filter(self._trees.__contains__, subtree_oids))
                self._size_bytes += len(content) + ENTRY_OVERHEAD_BYTES
            while self._size_bytes > MAX_DEFERRED_TREE_BYTES:
                self.persist_tree(next(iter(self._trees)))

    def persist_tree(self, oid: str) -> None:
        """Write the tree `oid`, if it is deferred, after its deferred subtrees."""
        with self._lock:
            stack = [oid]
            while stack:
                if stack[-1] not in self._trees:
                    stack.pop()
                    continue
                content, subtree_oids = self._trees[stack[-1]]
                if deferred_oids := list(filter(self._trees.__contains__, subtree_oids)):
                    stack += deferred_oids
                else:
                    self._write_tree(content)
                    del self._trees[stack.pop()]
                    self._size_bytes -= len(content) + ENTRY_OVERHEAD_BYTES


class RecentObjects:
    """Thread-safe copies of the most recently written objects, which serve reads and replace pruned objects."""

    def __init__(self) -> None:
        self._objects: OrderedDict[str, tuple[str, bytes]] = OrderedDict()
        self._size_bytes = 0
        self._lock = threading.Lock()

    def get_content(self, oid: str) -> bytes | None:
        return stored[1] if (stored := self._objects.get(oid)) else None

    def list_objects(self) -> list[tuple[str, bytes]]:
        """Return the type and content of each object, oldest first."""
        with self._lock:
            return list(self._objects.values())

    def add_object(self, oid: str, object_type: str, content: bytes) -> None:
        """Store an object, unless it would evict most others. Above `MAX_RECENT_OBJECT_BYTES`, evict the oldest."""
        with self._lock:
            if oid in self._objects:
                self._objects.move_to_end(oid)
            elif len(content) < MAX_RECENT_OBJECT_BYTES // 2:
                self._objects[oid] = object_type, content
                self._size_bytes += len(content) + ENTRY_OVERHEAD_BYTES
            while self._size_bytes > MAX_RECENT_OBJECT_BYTES:
                _, (_, evicted_content) = self._objects.popitem(last=False)
                self._size_bytes -= len(evicted_content) + ENTRY_OVERHEAD_BYTES
