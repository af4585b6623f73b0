"""Loading of a spec file into a validated `Workflow`."""

import os
from pathlib import Path

from msgspec import Struct

from gitflow_zoo.spec.artifact_paths import SPEC_SUFFIXES, SPECS_DIRECTORY
from gitflow_zoo.spec.compiler.access_checks import check_env_and_secrets
from gitflow_zoo.spec.compiler.declarations import SpecDeclarations
from gitflow_zoo.spec.compiler.dependency_graph import DependencyCycleError
from gitflow_zoo.spec.compiler.dependency_resolver import DependencyResolver
from gitflow_zoo.spec.compiler.graph_validator import GraphValidator
from gitflow_zoo.spec.compiler.inclusion import (
    CompiledSpec,
    SpecInclusion,
    build_unresolved_stages,
    check_inherited_paths,
)
from gitflow_zoo.spec.compiler.post_stages import check_post_stages
from gitflow_zoo.spec.compiler.referenced_files import ReferencedFileReader
from gitflow_zoo.spec.compiler.stage_builder import UnresolvedStage
from gitflow_zoo.spec.compiler.trigger_builder import build_triggers
from gitflow_zoo.spec.diagnostics import DiagnosticReport, SpecError, truncate_middle
from gitflow_zoo.spec.model import Budget, ChatTask, Stage, Workflow
from gitflow_zoo.spec.parsing.key_definitions import MAX_STAGE_COUNT, SPEC_DOCUMENT
from gitflow_zoo.spec.parsing.mapping_types import ParsedSection
from gitflow_zoo.spec.parsing.yaml_document import read_yaml_document

MAX_USES_DEPTH = 5


class LoadedSpec(Struct, frozen=True):
    """A validated workflow and the source files that it was compiled from."""

    workflow: Workflow
    files: dict[str, bytes]
    """The contents of the spec, then of each file that it references, by path relative to the spec's directory."""
    used_spec_paths: list[Path]


def find_spec_files(root: Path) -> list[Path]:
    """Return the sorted paths of the specs in the repository at `root`."""
    candidates = (path for path in (root / SPECS_DIRECTORY).glob("[!.]*") if path.suffix.lower() in SPEC_SUFFIXES)
    return sorted(path for path in candidates if path.is_file())


def load_spec(path: Path, *, display_path: str | None = None) -> LoadedSpec:
    """Load and validate the spec at `path`. Raise `SpecError` with all errors if it is invalid.

    Diagnostics name the file as `display_path`, or else by the shorter of `path` and its relative form.
    """
    spec = _compile_spec(path, display_path or min(str(path), os.path.relpath(path), key=len), ())
    declarations, stages = spec.declarations, spec.stages
    root_section, file_reader = declarations.root_section, declarations.file_reader
    triggers = build_triggers(declarations)
    declarations.report.raise_if_errors()
    budget = root_section.get("budget", {})
    workflow = Workflow(
        id=path.stem,
        stages=stages,
        budget=Budget(**budget | ({"usd": float(budget["usd"])} if "usd" in budget else {})),
        triggers=triggers,
        chat_tasks={name: ChatTask(**task) for name, task in declarations.get_sections("chat_tasks").items()},
        params=declarations.params,
        artifacts=declarations.artifacts,
        roles=declarations.roles,
        gates=declarations.gates,
        reads_previous_run=declarations.template_scope.has_previous_run_reference,
        **root_section.select_keys("name", "description", "pace", "concurrency", "deliver"),
    )
    return LoadedSpec(workflow, file_reader.files, file_reader.used_spec_paths)


def _compile_spec(path: Path, display_path: str, outer_paths: tuple[Path, ...]) -> CompiledSpec:
    """Compile the spec at `path`, which the specs `outer_paths` use. Its errors are left in its report."""
    report = DiagnosticReport(display_path)
    data, root_node = read_yaml_document(path, report)
    root_section = SPEC_DOCUMENT.parse_node(root_node, report)
    declarations = SpecDeclarations(root_section, ReferencedFileReader(path, data, report), report)
    sections = declarations.get_sections("stages")
    if "stages" in root_section and not sections:
        report.add_error(root_section.locate_value("stages"), "a spec needs at least one stage; add one")
    if "defaults" in root_section:
        check_env_and_secrets(root_section["defaults"], report)
    inclusions = {
        name: SpecInclusion(
            name, section, _compile_used_spec(section, declarations, (*outer_paths, path)), declarations
        )
        for name, section in sections.items()
        if "uses" in section
    }
    unresolved_stages = build_unresolved_stages(declarations, inclusions)
    stages = _resolve_stages(unresolved_stages, declarations)
    check_post_stages(stages, declarations)
    if inclusions:
        check_inherited_paths(stages, declarations)
    return CompiledSpec(declarations, unresolved_stages, stages)


def _compile_used_spec(section: ParsedSection, outer: SpecDeclarations, outer_paths: tuple[Path, ...]) -> CompiledSpec:
    """Compile the spec that `section` uses. Raise `SpecError` if it is missing or invalid."""
    name, location, directory = section["uses"], section.locate_value("uses"), outer_paths[-1].parent
    sibling_paths = {path.stem: path for path in sorted(directory.glob("*")) if path.suffix.lower() in SPEC_SUFFIXES}
    path = sibling_paths.get(name) or Path(os.path.normpath(directory / name))
    if os.path.isabs(name) or path.suffix.lower() not in SPEC_SUFFIXES or not path.is_file():
        outer.report.add_unknown_name(location, "spec", name, sibling_paths.keys() - {outer_paths[-1].stem})
        raise SpecError(outer.report.diagnostics)
    if any(map(path.samefile, outer_paths)):
        cycle = " -> ".join(spec_path.stem for spec_path in (*outer_paths, path))
        raise outer.report.build_fatal_error(location.line, location.column, f"a cycle of `uses`: {cycle}; remove one")
    if len(outer_paths) > MAX_USES_DEPTH:
        message = f"`uses` is nested more than {MAX_USES_DEPTH} deep; merge some of the specs"
        raise outer.report.build_fatal_error(location.line, location.column, message)
    display_path = outer.file_reader.create_file_report(os.path.relpath(path, directory)).file
    spec = _compile_spec(path, display_path, outer_paths)
    if diagnostics := spec.declarations.report.diagnostics:
        raise SpecError([*outer.report.diagnostics, *diagnostics])
    outer.used_stage_count += len(spec.stages)
    if outer.used_stage_count > MAX_STAGE_COUNT:
        message = f"the used specs have more than {MAX_STAGE_COUNT:,} stages; use fewer"
        raise outer.report.build_fatal_error(location.line, location.column, message)
    return spec


def _resolve_stages(unresolved_stages: dict[str, UnresolvedStage], declarations: SpecDeclarations) -> dict[str, Stage]:
    sections, report = declarations.get_sections("stages"), declarations.report
    try:
        resolver = DependencyResolver(unresolved_stages, declarations)
    except DependencyCycleError as error:
        for cycle in error.cycles:
            cycle_text = truncate_middle(" -> ".join([*cycle, cycle[0]]), 300)
            report.add_error(
                sections[cycle[0]].location,
                f"a dependency cycle, where each stage waits for the next: {cycle_text}; "
                "remove a dependency or an input, and use `loop` to repeat work",
            )
        return {}
    GraphValidator(resolver, declarations).validate_stages()
    return resolver.stages
