"""Compilation of a stage's `foreach`: one list, or a mapping of lists whose combinations are the items."""

from typing import Any

import msgspec
from msgspec import Struct

from gitflow_zoo.spec.compiler.declarations import SpecDeclarations
from gitflow_zoo.spec.diagnostics import DiagnosticReport, quote_value
from gitflow_zoo.spec.parsing.mapping_types import ParsedSection
from gitflow_zoo.spec.parsing.yaml_document import YamlNode
from gitflow_zoo.spec.templates.references import NO_REFERENCES, TemplateReferences, merge_references


class CompiledForeach(Struct, frozen=True):
    """The values of `Stage.foreach` and `Stage.foreach_dimensions`, and what they reference."""

    expression: str | None = None
    dimensions: dict[str, str] = {}
    references: TemplateReferences = NO_REFERENCES


def compile_foreach(section: ParsedSection, declarations: SpecDeclarations) -> CompiledForeach:
    value, location, report = section.get("foreach"), section.locate_value("foreach"), declarations.report
    collect_references = declarations.template_scope.collect_references
    if value is None:
        return CompiledForeach()
    if not isinstance(value, dict):
        expression = _build_list_expression(value, location, report)
        return CompiledForeach(expression, references=collect_references(expression, location, report))
    if not value:
        report.add_error(location, "`foreach` is an empty mapping; name a list, as in {language: [de, fr]}")
    nodes = location.value if isinstance(location.value, dict) else {}
    dimensions, references = {}, []
    for name, values in value.items():
        node = nodes.get(name, location)
        if isinstance(values, str | list):
            dimensions[name] = _build_list_expression(values, node, report)
            references.append(collect_references(dimensions[name], node, report))
        else:
            report.add_error(
                node,
                f"{quote_value(name)} in `foreach` needs a list, or an expression that gives one; "
                "inside {…}, quote an expression that has a comma",
            )
    fields = ", ".join(f"{name}: {expression}" for name, expression in dimensions.items())
    return CompiledForeach(f"{{{fields}}}", dimensions, merge_references(references))


def _build_list_expression(value: str | list[Any], location: YamlNode, report: DiagnosticReport) -> str:
    if isinstance(value, str):
        return value.strip()
    if any(isinstance(item, str) and item.startswith(("params.", "artifacts.", "files(", "{{")) for item in value):
        report.add_error(
            location,
            "the items of a YAML list are not evaluated; put the whole list in quotes to make it an expression",
        )
    return msgspec.json.encode(value).decode()
