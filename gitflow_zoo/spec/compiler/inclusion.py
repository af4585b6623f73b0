"""Expansion of a stage with `uses` into the stages of another spec, which are named `STAGE.INNER`."""

import posixpath
import re

from msgspec import Struct
from msgspec.structs import replace

from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.compiler.declarations import SpecDeclarations
from gitflow_zoo.spec.compiler.stage_builder import UnresolvedStage, build_unresolved_stage
from gitflow_zoo.spec.diagnostics import quote_value
from gitflow_zoo.spec.model import Gate, Param, ParamScope, Stage
from gitflow_zoo.spec.params import parse_param_value
from gitflow_zoo.spec.parsing.mapping_types import ParsedSection
from gitflow_zoo.spec.parsing.yaml_document import YamlNode
from gitflow_zoo.spec.templates.evaluation import has_template_syntax

_INCLUSION_KEYS = ("uses", "with", "depends_on", "name")
_FILE_ARGUMENT_PATTERN = re.compile(r"\{\{\s*params\.(\w+)\s*\}\}")


class CompiledSpec(Struct, frozen=True):
    """A spec's declarations and its stages, both before and after the resolution of their dependencies."""

    declarations: SpecDeclarations
    unresolved_stages: dict[str, UnresolvedStage]
    stages: dict[str, Stage]


class SpecInclusion:
    """Adds the declarations and the stages of `inner` to those of the spec whose stage `name` uses it."""

    def __init__(self, name: str, section: ParsedSection, inner: CompiledSpec, declarations: SpecDeclarations) -> None:
        self._name, self._section, self._inner, self._declarations = name, section, inner, declarations
        self._report, self._location = declarations.report, section.locate_value("uses")
        self.stage_names = [self._qualify_name(inner_name) for inner_name in inner.unresolved_stages]
        self.awaited_names = [self._qualify_name(key) for key, stage in inner.stages.items() if not stage.compensates]
        """The stages that a `depends_on` with the name of the whole stands for."""

    def add_declarations(self) -> None:
        inner, outer = self._inner.declarations, self._declarations
        for key in self._section.keys() - _INCLUSION_KEYS:
            message = f"`{key}` does not apply to a stage with `uses`; put it on a stage of the used spec"
            self._report.add_error(self._section.locate_key(key), message)
        for name, artifact in inner.artifacts.items():
            if name not in outer.artifacts:
                outer.adopt_artifact(name, inner, self._relocate_section(inner.get_sections("artifacts")[name]))
            elif outer.artifacts[name].paths != artifact.paths:
                self._report_clash("artifact", name, "path")
            elif artifact.schema is not None:
                if outer.artifacts[name].schema not in (None, artifact.schema):
                    self._report_clash("artifact", name, "schema")
                outer.artifacts[name] = replace(outer.artifacts[name], schema=artifact.schema)
        for name, role in inner.roles.items():
            if replace(outer.roles.setdefault(name, role), description="") != replace(role, description=""):
                self._report_clash("role", name, "kind, capabilities or members")
            outer.add_section("roles", name, self._relocate_section(inner.get_sections("roles")[name]))
        for name, gate in inner.gates.items():
            if (qualified_name := self._qualify_name(name)) in outer.get_sections("gates"):
                self._report_clash("gate", qualified_name, "definition")
            outer.gates[qualified_name] = self._qualify_gate(gate)
            outer.gate_references[qualified_name] = inner.gate_references[name]
            outer.add_section("gates", qualified_name, self._relocate_section(inner.get_sections("gates")[name]))
        outer.template_scope.has_previous_run_reference |= inner.template_scope.has_previous_run_reference
        directory = posixpath.relpath(inner.file_reader.spec_path.parent, outer.file_reader.spec_path.parent)
        for path, content in inner.file_reader.files.items():
            outer.file_reader.files.setdefault(posixpath.normpath(posixpath.join(directory, path)), content)
        outer.file_reader.used_spec_paths += [inner.file_reader.spec_path, *inner.file_reader.used_spec_paths]

    def get_stage_sections(self) -> dict[str, ParsedSection]:
        if invalid_name := next((name for name in self.stage_names if name.endswith(".lock")), None):
            self._report.add_error(self._location, f"Git allows no branch named {invalid_name}; rename that stage")
        inner_stages = self._inner.unresolved_stages.items()
        return {self._qualify_name(name): self._relocate_section(stage.section) for name, stage in inner_stages}

    def build_stages(self, depends_on: tuple[str, ...]) -> dict[str, UnresolvedStage]:
        """Return the used spec's stages. Those that depend on none of its others depend on `depends_on`."""
        scope, stages = self._build_param_scope(), {}
        for name, unresolved in self._inner.unresolved_stages.items():
            stage, resolved = unresolved.stage, self._inner.stages[name]
            stage = replace(
                stage,
                name=": ".join(filter(None, (self._section.get("name"), stage.name))) if stage.name else "",
                gate=stage.gate and self._qualify_name(stage.gate),
                on_failure=stage.on_failure and self._qualify_name(stage.on_failure),
                loop=stage.loop and replace(stage.loop, to=self._qualify_name(stage.loop.to)),
                param_scopes=(scope, *stage.param_scopes),
            )
            dependencies = tuple(map(self._qualify_name, unresolved.depends_on))
            stages[self._qualify_name(name)] = UnresolvedStage(
                stage,
                self._declarations.get_sections("stages")[self._qualify_name(name)],
                dependencies if resolved.dependencies else depends_on,
                # A first stage that names no inputs reads the outputs of `depends_on`, as any stage does.
                unresolved.declared_inputs,
            )
        return stages

    def _build_param_scope(self) -> ParamScope:
        params, report = self._inner.declarations.params, self._report
        arguments = self._section.get("with") or ParsedSection(self._location)
        for name, template in arguments.items():
            if name in params:
                self._check_argument(name, params[name], template, arguments.locate_value(name))
            else:
                report.add_unknown_name(arguments.locate_key(name), "param of the used spec:", name, params)
        for name, param in () if self._section.has_errors else params.items():
            if name not in arguments and (param.required or (param.type == "file" and param.default)):
                report.add_error(self._location, f"the used spec needs the param {quote_value(name)}; add it to `with`")
        return ParamScope(params=params, arguments=dict(arguments))

    def _check_argument(self, name: str, param: Param, template: str, location: YamlNode) -> None:
        outer, report = self._declarations, self._report
        references = outer.template_scope.collect_references(template, location, report, is_template=True)
        if references.artifacts or references.item_variables or references.lists_files or references.reads_previous_run:
            report.add_error(
                location, "a value in `with` can name only `params` and `run`; share an artifact by its id"
            )
        elif param.type == "file":
            match = _FILE_ARGUMENT_PATTERN.fullmatch(template.strip())
            if not (match and match[1] in outer.params and outer.params[match[1]].type == "file"):
                report.add_error(
                    location, f"{quote_value(name)} is a file; pass a file param, as {{{{ params.NAME }}}}"
                )
        elif not has_template_syntax(template):
            try:
                parse_param_value(name, param, template)
            except Refused as error:
                report.add_error(location, str(error))

    def _qualify_name(self, inner_name: str) -> str:
        return f"{self._name}.{inner_name}"

    def _qualify_gate(self, gate: Gate) -> Gate:
        on_deny = gate.on_deny if gate.on_deny in ("fail", "skip") else self._qualify_name(gate.on_deny)
        return replace(gate, on_reject=gate.on_reject and self._qualify_name(gate.on_reject), on_deny=on_deny)

    def _relocate_section(self, section: ParsedSection) -> ParsedSection:
        """Return a copy of `section`, which is from another file, whose errors are reported at the `uses` key."""
        copy = ParsedSection(self._location)
        copy.update(
            (key, self._relocate_section(value) if isinstance(value, ParsedSection) else value)
            for key, value in section.items()
        )
        return copy

    def _report_clash(self, noun: str, name: str, difference: str) -> None:
        self._report.add_error(
            self._location,
            f"the {noun} {quote_value(name)} has another {difference} in {self._inner.declarations.report.file}; "
            "make them the same, or rename one",
        )


def build_unresolved_stages(
    declarations: SpecDeclarations, inclusions: dict[str, SpecInclusion]
) -> dict[str, UnresolvedStage]:
    """Complete `declarations`, and return the spec's stages with each of `inclusions` replaced by its own."""
    own_sections = declarations.get_sections("stages")
    sections: dict[str, ParsedSection] = {}
    for name, section in own_sections.items():
        if inclusion := inclusions.get(name):
            inclusion.add_declarations()
            declarations.stage_groups[name] = inclusion.awaited_names
        sections |= inclusion.get_stage_sections() if inclusion else {name: section}
    declarations.root_section["stages"] = sections
    declarations.build_gates()
    stages: dict[str, UnresolvedStage] = {}
    for name, section in own_sections.items():
        if inclusion := inclusions.get(name):
            stages |= inclusion.build_stages(declarations.resolve_dependencies(section))
        else:
            stages[name] = build_unresolved_stage(name, section, declarations)
    return stages


def check_inherited_paths(stages: dict[str, Stage], declarations: SpecDeclarations) -> None:
    """Report each shared artifact whose path names a param, because each spec has its own value of that param."""
    scopes_by_artifact: dict[str, str] = {}
    for name, stage in stages.items():
        rendered_names = (*stage.outputs, *(artifact for artifact in stage.inputs if artifact not in stage.sources))
        for artifact in declarations.artifacts_with_param_paths.intersection(rendered_names):
            prefix = name.rpartition(".")[0]
            if stage.kind != "gate" and scopes_by_artifact.setdefault(artifact, prefix) != prefix:
                declarations.report.add_error(
                    declarations.get_sections("stages")[name].locate_value("outputs"),
                    f"the path of {quote_value(artifact)} names a param, so only one spec can write it; "
                    "give it a path without params",
                )
