"""Topological order and ancestry of stages. No algorithm recurses, so a dependency chain may have any length."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from heapq import heappop, heappush

_MAX_DELTA_BITS = 256


class DependencyCycleError(Exception):
    """The dependencies are cyclic. In each of `cycles`, a stage depends on the next, and the last on the first."""

    def __init__(self, cycles: list[list[str]]) -> None:
        self.cycles = cycles


class BitsetMap:
    """A mapping from names to bitsets of stages. A missing name maps to the empty set.

    Storing every bitset in full would take quadratic space, so an entry is `(base, delta, shift)`, which represents
    `base | delta << shift`. Entries share their `base` objects.
    """

    def __init__(self) -> None:
        self._entries: dict[str, tuple[int, int, int]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> int:
        base, delta, shift = self._entries.get(name, (0, 0, 0))
        return base | delta << shift

    def store_bitset(self, name: str, bits: int, subset_names: Iterable[str] = ()) -> None:
        """Store `bits` under `name`. `subset_names` are entries that `bits` includes, whose base it can share."""
        base = 0
        for subset_name in subset_names:
            base = max(base, self._entries[subset_name][0])
        delta = bits ^ base
        shift = max(delta.bit_length() - _MAX_DELTA_BITS, 0)
        shifted_delta = delta >> shift
        self._entries[name] = (base, shifted_delta, shift) if shifted_delta << shift == delta else (bits, 0, 0)

    def store_with_added_bit(self, name: str, subset_name: str, bit_index: int) -> None:
        """Store under `name` the bitset of `subset_name` plus the bit at `bit_index`.

        This is the fast path for a chain of stages: it rarely needs to copy the shared base.
        """
        base, delta, shift = self._entries[subset_name]
        shift = shift if delta else bit_index
        new_shift = min(shift, bit_index)
        delta = delta << (shift - new_shift) | 1 << (bit_index - new_shift)
        if delta.bit_length() <= _MAX_DELTA_BITS:
            self._entries[name] = (base, delta, new_shift)
        else:
            self._entries[name] = (base | delta << new_shift, 0, 0)


class DependencyGraph:
    """An acyclic graph of stages. The constructor raises `DependencyCycleError` if `dependencies` has a cycle.

    A set of stages is an integer with one bit per stage, so that ancestry costs a few machine words per stage.
    `topological_order` puts each stage after its dependencies, and otherwise keeps the key order of `dependencies`.
    Bits are assigned in `bit_order`, which defaults to `topological_order`.
    """

    def __init__(self, dependencies: Mapping[str, Iterable[str]], bit_order: list[str] | None = None) -> None:
        self.dependencies = dependencies
        self._dependents: dict[str, list[str]] = {name: [] for name in dependencies}
        for name, stage_dependencies in dependencies.items():
            for dependency in stage_dependencies:
                self._dependents[dependency].append(name)
        self.topological_order = self._sort_topologically()
        self._names_by_bit = bit_order or self.topological_order
        self.bit_index = {name: index for index, name in enumerate(self._names_by_bit)}

    @cached_property
    def ancestors(self) -> BitsetMap:
        return self._compute_transitive_closure(self.topological_order, self.dependencies)

    @cached_property
    def descendants(self) -> BitsetMap:
        return self._compute_transitive_closure(reversed(self.topological_order), self._dependents)

    def is_ancestor(self, ancestor: str, descendant: str) -> bool:
        """Return True if `descendant` depends on `ancestor`, directly or transitively."""
        return bool(self.ancestors[descendant] >> self.bit_index[ancestor] & 1)

    def build_bitset_map(self, groups: Mapping[str, Iterable[str]]) -> BitsetMap:
        bitsets = BitsetMap()
        for name, group in groups.items():
            bitsets.store_bitset(name, self.build_bitset(group))
        return bitsets

    def build_bitset(self, names: Iterable[str]) -> int:
        bits = 0
        for name in names:
            bits |= 1 << self.bit_index[name]
        return bits

    def get_first_stage(self, bits: int) -> str:
        """Return the stage of the lowest set bit in `bits`."""
        return self._names_by_bit[(bits & -bits).bit_length() - 1]

    def iter_stages_reversed(self, bits: int, ancestors: BitsetMap | None = None) -> Iterator[str]:
        """Yield the stages in `bits` from the highest bit down, omitting the `ancestors` of stages already yielded."""
        while bits:
            index = bits.bit_length() - 1
            name = self._names_by_bit[index]
            yield name
            bits ^= 1 << index
            if ancestors:
                bits ^= bits & ancestors[name]

    def _compute_transitive_closure(self, order: Iterable[str], edges: Mapping[str, Iterable[str]]) -> BitsetMap:
        closure = BitsetMap()
        for name in order:
            if len(neighbors := set(edges[name])) == 1:
                [neighbor] = neighbors
                closure.store_with_added_bit(name, neighbor, self.bit_index[neighbor])
                continue
            bits = 0
            for neighbor in neighbors:
                bits |= closure[neighbor] | 1 << self.bit_index[neighbor]
            closure.store_bitset(name, bits, neighbors)
        return closure

    def _sort_topologically(self) -> list[str]:
        names = list(self.dependencies)
        index_by_name = {name: index for index, name in enumerate(names)}
        pending_counts = {
            name: sum(1 for _ in stage_dependencies) for name, stage_dependencies in self.dependencies.items()
        }
        ready_indexes = [index for index, name in enumerate(names) if not pending_counts[name]]
        order = []
        while ready_indexes:
            order.append(names[heappop(ready_indexes)])
            for dependent in self._dependents[order[-1]]:
                pending_counts[dependent] -= 1
                if not pending_counts[dependent]:
                    heappush(ready_indexes, index_by_name[dependent])
        if len(order) < len(names):
            raise DependencyCycleError(list(self._find_cycles(pending_counts)))
        return order

    def _find_cycles(self, pending_counts: dict[str, int]) -> Iterator[list[str]]:
        visited: set[str] = set()
        for name in self.dependencies:
            path = []
            while pending_counts[name] and name not in visited:
                visited.add(name)
                path.append(name)
                name = next(dependency for dependency in self.dependencies[name] if pending_counts[dependency])
            if name in path:
                yield path[path.index(name) :]
