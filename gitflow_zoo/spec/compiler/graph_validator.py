"""Validation of the rules that require the complete dependency graph."""

from gitflow_zoo.spec.compiler.declarations import SpecDeclarations
from gitflow_zoo.spec.compiler.dependency_resolver import DependencyResolver
from gitflow_zoo.spec.diagnostics import format_name_list, quote_value
from gitflow_zoo.spec.model import Stage
from gitflow_zoo.spec.parsing.mapping_types import ParsedSection
from gitflow_zoo.spec.parsing.yaml_document import YamlNode


class GraphValidator:
    """Reports errors in per-item artifacts, approvers, locks, rework targets and the order of writers."""

    def __init__(self, resolver: DependencyResolver, declarations: SpecDeclarations) -> None:
        self.declarations, self.report = declarations, declarations.report
        self.stages, self.graph, self.writers = resolver.stages, resolver.graph, resolver.writers
        self.stage_sections = declarations.get_sections("stages")
        locking_stages: dict[str, list[str]] = {}
        for name, stage in self.stages.items():
            for artifact in stage.outputs if stage.gate and declarations.gates[stage.gate].lock else ():
                locking_stages.setdefault(artifact, []).append(name)
        self.locking_stages = self.graph.build_bitset_map(locking_stages)

    def validate_stages(self) -> None:
        # An invalid stage may lack an intended dependency, which would make the ordering checks report false errors.
        is_graph_complete = not any(section.has_errors for section in self.stage_sections.values())
        for name, stage in self.stages.items():
            section = self.stage_sections[name]
            if not section.has_errors:
                self._check_per_item_artifacts(stage, section)
                self._check_approvers(name, stage, section)
                self._check_locked_outputs(name, stage, section)
                self._check_rework_targets(name, stage, section, is_graph_complete=is_graph_complete)
        for artifact, writers in self.writers.items():
            if len(writers) > 1 and is_graph_complete:
                self._check_unordered_writers(artifact, writers)

    def _check_per_item_artifacts(self, stage: Stage, section: ParsedSection) -> None:
        for artifact in stage.outputs if stage.kind != "gate" else ():
            if self.declarations.get_sections("artifacts")[artifact].has_errors:
                continue
            per_item = self.declarations.artifacts[artifact].per_item
            if stage.foreach is not None and not per_item:
                self.report.add_error(
                    section.locate_value("outputs"),
                    f"every item would write the same {quote_value(artifact)}; put {{{{ key }}}} in its path",
                )
            elif stage.foreach is None and per_item:
                self.report.add_error(
                    section.locate_value("outputs"),
                    f"the path of {quote_value(artifact)} names an item; add `foreach`, or change the path",
                )
        for artifact in stage.inputs if stage.foreach is None else ():
            if self.declarations.artifacts[artifact].per_item and artifact not in self.writers:
                self.report.add_error(
                    section.locate_value("inputs"),
                    f"the path of {quote_value(artifact)} names an item, but no stage writes it; add `foreach`",
                )
        if stage.kind == "gate" and not stage.outputs:
            required_inputs = "`inputs`" if stage.foreach is None else "`inputs` with {{ key }} in their paths"
            self.report.add_error(
                section.location, f"this stage is only a gate, and has nothing to review; give it {required_inputs}"
            )

    def _check_approvers(self, name: str, stage: Stage, section: ParsedSection) -> None:
        if not stage.gate:
            return
        gate = self.declarations.gates[stage.gate]
        for role in filter(None, (gate.approver, gate.escalate_to)):
            role_section = self.declarations.get_sections("roles")[role]
            if role_section.has_errors:
                continue
            if self.declarations.roles[role].kind == "agent" and role in self._get_author_roles(stage):
                self.report.add_error(
                    section.locate_value("gate"),
                    f"the agent role {quote_value(role)} would approve its own work in {quote_value(name)}; "
                    "give the gate another role",
                )
            if "can_approve" not in role_section:
                continue
            if disallowed := sorted(set(stage.outputs).difference(role_section["can_approve"])):
                self.report.add_error(
                    section.locate_value("gate"),
                    f"the role {quote_value(role)} may not approve {format_name_list(disallowed)}; "
                    "add to its `can_approve`, or choose another role",
                )

    def _get_author_roles(self, stage: Stage) -> set[str | None]:
        if stage.kind != "gate":
            return {stage.role}
        return {role for artifact in stage.outputs for role in self._find_producer_roles(stage, artifact)}

    def _find_producer_roles(self, stage: Stage, artifact: str) -> set[str | None]:
        """Return the roles that may have produced the version of `artifact` that `stage` reads.

        The search continues upstream through gate-only and conditional stages, and visits at most 100 stages.
        """
        roles: set[str | None] = set()
        visited: set[str] = set()
        stack = list(stage.sources.get(artifact, ()))
        while stack and len(visited) < 100:
            visited.add(name := stack.pop())
            writer = self.stages[name]
            roles.add(writer.role)
            if writer.kind == "gate" or writer.is_optional:
                stack += [source for source in writer.sources.get(artifact, ()) if source not in visited]
        return roles

    def _find_locking_stage(self, artifact: str, stage_name: str) -> str | None:
        """Return the first ancestor of `stage_name` whose gate locks `artifact`, or None."""
        if artifact not in self.locking_stages:
            return None
        locking_bits = self.locking_stages[artifact] & self.graph.ancestors[stage_name]
        return self.graph.get_first_stage(locking_bits) if locking_bits else None

    def _check_locked_outputs(self, name: str, stage: Stage, section: ParsedSection) -> None:
        for artifact in stage.outputs if stage.kind != "gate" else ():
            if locking_stage := self._find_locking_stage(artifact, name):
                self.report.add_error(
                    section.locate_value("outputs"),
                    f"{quote_value(artifact)} is locked by the gate of {quote_value(locking_stage)}; "
                    "write another artifact, or remove `lock`",
                )

    def _check_rework_targets(
        self, name: str, stage: Stage, section: ParsedSection, *, is_graph_complete: bool
    ) -> None:
        if stage.loop:
            self._check_rework_target(
                name, stage.loop.to, section["loop"].locate_value("to"), is_graph_complete=is_graph_complete
            )
        if stage.gate and (target := self.declarations.gates[stage.gate].on_reject):
            self._check_rework_target(
                name,
                target,
                self.declarations.get_sections("gates")[stage.gate].locate_value("on_reject"),
                is_graph_complete=is_graph_complete,
            )

    def _check_rework_target(self, name: str, target: str, location: YamlNode, *, is_graph_complete: bool) -> None:
        """Report an error unless a loop or a rejection in the stage `name` can rerun the stage `target`."""
        if self.stages[target].once:
            self.report.add_error(
                location,
                f"{quote_value(target)} runs `once`, so a loop or a rejection cannot rerun it; name another stage",
            )
        elif target == name:
            return
        elif not self.graph.is_ancestor(target, name):
            if is_graph_complete:
                self.report.add_error(
                    location,
                    f"{quote_value(target)} does not come before {quote_value(name)}; name a stage that it depends on",
                )
        elif any(self._find_locking_stage(artifact, name) for artifact in self.stages[target].outputs):
            self.report.add_error(
                location,
                f"an output of {quote_value(target)} is locked before {quote_value(name)} runs; "
                "name another stage, or remove `lock`",
            )

    def _check_unordered_writers(self, artifact: str, writers: list[str]) -> None:
        """Report `writers` of `artifact` with no dependency between them, unless both are alternative routes."""
        visited_bits = unconditional_bits = 0
        alternative_routes: set[str] = set()
        for name in sorted(writers, key=self.graph.bit_index.__getitem__):
            stage = self.stages[name]
            gates_routes = stage.kind == "gate" and alternative_routes.issuperset(stage.sources.get(artifact, [name]))
            if stage.when or stage.compensates or gates_routes:
                alternative_routes.add(name)
            candidate_bits = unconditional_bits if name in alternative_routes else visited_bits
            if conflicting_bits := candidate_bits & ~self.graph.ancestors[name]:
                other_writer = self.graph.get_first_stage(conflicting_bits)
                self.report.add_error(
                    self.stage_sections[name].locate_value("outputs"),
                    f"{quote_value(name)} and {quote_value(other_writer)} both write {quote_value(artifact)}, "
                    "in any order; make one depend on the other, or give each a `when`",
                )
            visited_bits |= self.graph.build_bitset([name])
            unconditional_bits |= 0 if name in alternative_routes else self.graph.build_bitset([name])
