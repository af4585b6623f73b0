"""Resolution of each stage's inputs, of the writers whose versions it reads, and so of its dependencies."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice

from msgspec.structs import replace

from gitflow_zoo.spec.compiler.declarations import SpecDeclarations
from gitflow_zoo.spec.compiler.dependency_graph import DependencyGraph
from gitflow_zoo.spec.compiler.stage_builder import UnresolvedStage
from gitflow_zoo.spec.model import Stage

_MAX_EDGE_COUNT = 1_000_000
_MAX_FALLBACK_WRITER_COUNT = 16


class DependencyResolver:
    """Resolves all stages on construction, or raises `DependencyCycleError`.

    `stages` holds the resolved stages in the topological order of `graph`. A producer of an artifact is a stage that
    declares it in `outputs`. Its writers are its producers and the gate-only stages that review it.
    """

    def __init__(self, unresolved_stages: dict[str, UnresolvedStage], declarations: SpecDeclarations) -> None:
        self._unresolved_stages, self._declarations = unresolved_stages, declarations
        self._file_order = list(unresolved_stages)
        self._edge_count = 0
        self._unconditional_stages: set[str] = set()
        self._cached_stages: set[str] = set()
        self._compensated_stages = self._collect_compensated_stages()
        self._explicit_dependencies = {
            name: _merge_unique(unresolved.depends_on, self._compensated_stages[name])
            for name, unresolved in unresolved_stages.items()
        }
        explicit_graph = DependencyGraph(self._explicit_dependencies, self._file_order)
        self._producers = _index_writers_by_artifact(
            {name: unresolved.stage for name, unresolved in unresolved_stages.items()}
        )
        self.stages: dict[str, Stage] = {}
        for name in explicit_graph.topological_order:
            self.stages[name] = self._resolve_inputs(unresolved_stages[name])
        self.writers = _index_writers_by_artifact(self.stages)
        dependencies = {
            name: [*self._explicit_dependencies[name], *self._find_sole_producers(name, explicit_graph)]
            for name in unresolved_stages
        }
        self._add_file_order_dependencies(dependencies, explicit_graph)
        self.graph = DependencyGraph(dependencies)
        self._writer_bitsets = self.graph.build_bitset_map(
            {artifact: writers for artifact, writers in self.writers.items() if len(writers) > 1}
        )
        self.stages = {name: self._finalize_stage(name) for name in self.graph.topological_order}

    def _count_edges(self, edge_count: int) -> None:
        """Add `edge_count` to the total, and raise `SpecError` if the total exceeds `_MAX_EDGE_COUNT`."""
        self._edge_count += edge_count
        if self._edge_count > _MAX_EDGE_COUNT:
            location = self._declarations.root_section.locate_key("stages")
            message = (
                f"the stages have more than {_MAX_EDGE_COUNT:,} inputs and dependencies; join them through one stage"
            )
            raise self._declarations.report.build_fatal_error(location.line, location.column, message)

    def _collect_compensated_stages(self) -> dict[str, list[str]]:
        """Map each stage to the stages whose `on_failure`, or whose gate's `on_deny`, names it."""
        compensates: dict[str, list[str]] = defaultdict(list)
        for name, unresolved in self._unresolved_stages.items():
            on_deny = self._declarations.gates[unresolved.stage.gate].on_deny if unresolved.stage.gate else "fail"
            for target in {unresolved.stage.on_failure, None if on_deny in ("fail", "skip") else on_deny}:
                if target:
                    compensates[target].append(name)
        return compensates

    def _resolve_inputs(self, unresolved: UnresolvedStage) -> Stage:
        """Return the stage with its implicit inputs added and, if it is gate-only, with its outputs set."""
        stage, declared_inputs = unresolved.stage, unresolved.declared_inputs
        if declared_inputs is None:
            declared_inputs = _merge_unique(*(self.stages[name].outputs for name in unresolved.depends_on))
        inputs = _merge_unique(declared_inputs, stage.inputs)
        # An artifact without a producer comes from the base commit, so the reader must render its path itself.
        path_references = _merge_unique(
            *(self._declarations.path_references[artifact] for artifact in inputs if artifact not in self._producers)
        )
        inputs = _merge_unique(inputs, path_references)
        self._count_edges(len(inputs) + len(unresolved.depends_on))
        outputs = stage.outputs
        if stage.kind == "gate":
            outputs = tuple(
                artifact
                for artifact in inputs
                if stage.foreach is None or self._declarations.artifacts[artifact].per_item
            )
        return replace(
            stage,
            inputs=inputs,
            outputs=outputs,
            referenced_artifacts=_merge_unique(stage.referenced_artifacts, path_references),
        )

    def _find_sole_producers(self, name: str, explicit_graph: DependencyGraph) -> Iterable[str]:
        """Yield the producer of each input of `name` that has only one, unless `depends_on` orders `name` first."""
        for artifact in self.stages[name].inputs:
            producers = self._producers.get(artifact, ())
            if (
                len(producers) != 1
                or producers[0] == name
                or self._is_later_reviser(producers[0], artifact, name, explicit_graph)
            ):
                continue
            if not self._explicit_dependencies[producers[0]] or not explicit_graph.is_ancestor(name, producers[0]):
                yield producers[0]

    def _is_later_reviser(self, producer: str, artifact: str, reader: str, explicit_graph: DependencyGraph) -> bool:
        """Return True if `producer` comes after `reader` in the file and also reads `artifact`.

        Such a producer starts from the version in the base commit, which `reader` may be intended to read too.
        """
        return (
            explicit_graph.bit_index[producer] > explicit_graph.bit_index[reader]
            and artifact in self.stages[producer].inputs
        )

    def _add_file_order_dependencies(self, dependencies: dict[str, list[str]], explicit_graph: DependencyGraph) -> None:
        """Add to `dependencies` the edges implied only by file order, unless they contradict existing edges."""
        contested_writers = {
            artifact: writers
            for artifact, writers in self.writers.items()
            if len(writers) > 1 or artifact in self.stages[writers[0]].inputs
        }
        if not contested_writers:
            return
        initial_graph = DependencyGraph({name: tuple(edges) for name, edges in dependencies.items()}, self._file_order)
        producer_bitsets = explicit_graph.build_bitset_map(
            {artifact: self._producers.get(artifact, ()) for artifact in contested_writers}
        )
        writer_bitsets = explicit_graph.build_bitset_map(contested_writers)
        # Nothing else reads the ancestors of `initial_graph`, so they can be extended in place.
        ancestors = initial_graph.ancestors
        for index, name in enumerate(self._file_order):
            for artifact in filter(contested_writers.__contains__, self.stages[name].inputs):
                producers = producer_bitsets[artifact]
                candidates = writer_bitsets[artifact] & ((1 << index) - 1)
                if producers & explicit_graph.ancestors[name]:
                    # `depends_on` selects among the producers, but it never bypasses a gate-only stage.
                    candidates &= ~producers
                elif producers.bit_count() == 1:
                    candidates |= producers & ~(1 << index)
                candidates &= ~ancestors[name]
                if candidates:
                    candidates &= ~initial_graph.descendants[name]
                for writer in initial_graph.iter_stages_reversed(candidates, ancestors):
                    self._count_edges(1)
                    dependencies[name].append(writer)
                    ancestor_bits = ancestors[name] | ancestors[writer] | 1 << initial_graph.bit_index[writer]
                    ancestors.store_bitset(name, ancestor_bits, (name, writer))

    def _get_upstream_writers(self, name: str, artifact: str) -> int:
        """Return the bitset of the ancestors of `name` that write `artifact`, which must have several writers."""
        return self._writer_bitsets[artifact] & self.graph.ancestors[name]

    def _find_nearest_writers(self, name: str, artifact: str, direct_dependencies: set[str]) -> tuple[str, ...]:
        """Return the upstream writers of `artifact` that are not ancestors of another upstream writer."""
        if artifact in self._writer_bitsets:
            upstream_writers = self._get_upstream_writers(name, artifact)
            return tuple(self.graph.iter_stages_reversed(upstream_writers, self.graph.ancestors))[::-1]
        writers = self.writers.get(artifact, ())
        return tuple(
            writer
            for writer in writers
            if writer in direct_dependencies or (writer != name and self.graph.is_ancestor(writer, name))
        )

    def _find_fallback_writers(self, name: str, artifact: str, sources: tuple[str, ...]) -> list[str]:
        """Return the upstream writers whose version of `artifact` is read if all of `sources` are skipped.

        The stage `name` depends on them so that it is not skipped along with `sources`. Listing them all would take
        quadratic space, so the first writer represents those beyond `_MAX_FALLBACK_WRITER_COUNT`.
        """
        if artifact not in self._writer_bitsets or not sources or not self._unconditional_stages.isdisjoint(sources):
            return []
        upstream_writers = self._get_upstream_writers(name, artifact)
        fallback_writers = []
        for writer in islice(self.graph.iter_stages_reversed(upstream_writers), _MAX_FALLBACK_WRITER_COUNT):
            fallback_writers.append(writer)
            if writer in self._unconditional_stages:
                return fallback_writers
        return [*fallback_writers, self.graph.get_first_stage(upstream_writers)]

    def _finalize_stage(self, name: str) -> Stage:
        """Return the stage `name` with its dependencies and sources set. Call this in topological order."""
        stage, direct_dependencies = self.stages[name], set(self.graph.dependencies[name])
        sources = {
            artifact: self._find_nearest_writers(name, artifact, direct_dependencies)
            for artifact in _merge_unique(stage.inputs, stage.outputs)
        }
        self._count_edges(sum(map(len, sources.values())))
        input_writers = [
            writer
            for artifact in stage.inputs
            for writer in (*sources[artifact], *self._find_fallback_writers(name, artifact, sources[artifact]))
        ]
        dependencies = tuple(
            sorted({*self._explicit_dependencies[name], *input_writers}, key=self.graph.bit_index.__getitem__)
        )
        is_conditional = (
            stage.is_optional
            or self._compensated_stages[name]
            or (stage.gate and self._declarations.gates[stage.gate].on_deny == "skip")
        )
        if not is_conditional and (not dependencies or not self._unconditional_stages.isdisjoint(dependencies)):
            self._unconditional_stages.add(name)
        # A cleanup must follow each failure, whatever its inputs are.
        is_cached = stage.cache and not self._compensated_stages[name]
        if stage.kind == "gate" and "cache" not in self._unresolved_stages[name].section:
            reviewed_writers = [sources[artifact] for artifact in stage.outputs]
            is_cached = bool(reviewed_writers) and all(
                writers and self._cached_stages.issuperset(writers) for writers in reviewed_writers
            )
        if is_cached:
            self._cached_stages.add(name)
        pipelined_dependencies: tuple[str, ...] = ()
        if signature := _get_foreach_signature(stage):
            pipelined_dependencies = tuple(
                dependency
                for dependency in dependencies
                if _get_foreach_signature(self.stages[dependency]) == signature
            )
        return replace(
            stage,
            cache=is_cached,
            dependencies=dependencies,
            pipelined_dependencies=pipelined_dependencies,
            compensates=tuple(self._compensated_stages[name]),
            sources={artifact: writers for artifact, writers in sources.items() if writers},
        )


def _merge_unique(*groups: Iterable[str]) -> tuple[str, ...]:
    return tuple({name: None for group in groups for name in group})


def _index_writers_by_artifact(stages: Mapping[str, Stage]) -> dict[str, list[str]]:
    writers: dict[str, list[str]] = {}
    for name, stage in stages.items():
        for artifact in stage.outputs:
            writers.setdefault(artifact, []).append(name)
    return writers


def _get_foreach_signature(stage: Stage) -> tuple[object, ...] | None:
    # In different specs, the same param can have different values.
    scopes = stage.param_scopes if stage.foreach_params else ()
    return None if stage.foreach is None else (stage.foreach, (stage.key or "").strip(), scopes)
