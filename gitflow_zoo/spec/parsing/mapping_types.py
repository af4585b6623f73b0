"""The types of YAML mappings, and the parsed sections that they produce."""

from collections.abc import Collection
from typing import Any

from msgspec import Struct

from gitflow_zoo.spec.diagnostics import DiagnosticReport, quote_value
from gitflow_zoo.spec.parsing.field_types import FieldType
from gitflow_zoo.spec.parsing.yaml_document import YamlNode


class ParsedSection(dict[str, Any]):
    """The valid values of one YAML mapping, with the source locations of its keys and values."""

    __slots__ = ("has_errors", "key_nodes", "location", "value_nodes")

    def __init__(self, node: YamlNode) -> None:
        self.location = node
        self.value_nodes: dict[str, YamlNode] = node.value if isinstance(node.value, dict) else {}
        self.key_nodes: dict[str, YamlNode] = node.key_nodes or {}
        # If True, a key or value was rejected, so a key that appears to be missing may only be misspelled.
        self.has_errors = False

    def locate_value(self, key: str) -> YamlNode:
        """Return the node of the value of `key`, or the section's own location if `key` is absent."""
        return self.value_nodes.get(key, self.location)

    def locate_key(self, key: str) -> YamlNode:
        """Return the node of `key`, or the section's own location if `key` is absent."""
        return self.key_nodes.get(key, self.location)

    def select_keys(self, *keys: str) -> dict[str, Any]:
        return {key: self[key] for key in keys if key in self}

    def resolve_references(
        self, key: str, noun: str, known_names: Collection[str], report: DiagnosticReport
    ) -> tuple[str, ...]:
        """Return the names under `key` that are in `known_names`. Report each other name as an unknown `noun`."""
        value = self.get(key)
        names = () if value is None else (value,) if isinstance(value, str) else value
        resolved_names = tuple(name for name in names if name in known_names)
        if len(resolved_names) < len(names):
            self.has_errors = True
            node = self.locate_value(key)
            for name_node in node.value if isinstance(node.value, list) else [node]:
                if name_node.value not in known_names:
                    report.add_unknown_name(name_node, noun, str(name_node.value), known_names)
        return resolved_names

    def resolve_reference(
        self, key: str, noun: str, known_names: Collection[str], report: DiagnosticReport
    ) -> str | None:
        """Return the single name under `key`. Return None if it is absent, or is unknown and has been reported."""
        return next(iter(self.resolve_references(key, noun, known_names, report)), None)


class KeyDefinition(Struct, frozen=True):
    """The type and the user-facing description of one key of an `ObjectType`."""

    field_type: FieldType
    description: str
    required: bool = False
    nullable: bool = False
    """If True, null is a distinct value. Otherwise null is equivalent to omitting the key."""


class ObjectType(FieldType):
    """A mapping with fixed `keys`. A value that is not a mapping is parsed as the value of `shorthand_key`, if set."""

    def __init__(self, display_name: str, keys: dict[str, KeyDefinition], *, shorthand_key: str | None = None) -> None:
        self.display_name, self.keys, self.shorthand_key = display_name, keys, shorthand_key
        self.required_keys = [name for name, definition in keys.items() if definition.required]
        self.expected = f"a mapping of {display_name} keys, such as {next(iter(keys))}"

    def parse_node(self, node: YamlNode, report: DiagnosticReport) -> ParsedSection:
        section = ParsedSection(node)
        initial_error_count = len(report.diagnostics)
        if not isinstance(node.value, dict) and not node.is_null:
            if self.shorthand_key:
                section.value_nodes = {self.shorthand_key: node}
            else:
                self.report_type_mismatch(node, report)
        for name, child in section.value_nodes.items():
            definition = self.keys.get(name)
            if definition is None:
                report.add_unknown_name(section.locate_key(name), f"{self.display_name} key", name, self.keys)
            elif child.is_null and not child.template_comment.startswith("#{"):
                if definition.nullable:
                    section[name] = None
            elif (value := definition.field_type.parse_node(child, report)) is not None:
                section[name] = value
        self._check_required_keys(section, report, has_errors=len(report.diagnostics) > initial_error_count)
        section.has_errors = len(report.diagnostics) > initial_error_count
        return section

    def _check_required_keys(self, section: ParsedSection, report: DiagnosticReport, *, has_errors: bool) -> None:
        for name in () if has_errors else self.required_keys:
            if name not in section:
                report.add_error(
                    section.location, f"this {self.display_name} has no `{name}`; add it. {self.keys[name].description}"
                )

    def build_json_schema(self) -> dict[str, Any]:
        properties = {
            name: {
                "description": definition.description,
                **(
                    definition.field_type.build_json_schema()
                    if definition.required
                    else _build_nullable_schema(definition.field_type)
                ),
            }
            for name, definition in self.keys.items()
        }
        object_schema = {
            "type": "object",
            "properties": properties,
            "required": self.required_keys,
            "additionalProperties": False,
        }
        if not self.shorthand_key:
            return object_schema
        return {"anyOf": [object_schema, self.keys[self.shorthand_key].field_type.build_json_schema()]}


class MapType(FieldType):
    """A mapping from user-defined names to values of `value_type`.

    With `reject_similar_keys`, names must differ by more than letter case or `-` versus `_`.
    """

    def __init__(
        self,
        entry_name: str,
        key_type: FieldType,
        value_type: FieldType,
        *,
        max_entry_count: int | None = None,
        reject_similar_keys: bool = False,
    ) -> None:
        self.entry_name = entry_name
        self.key_type = key_type
        self.value_type = value_type
        self.max_entry_count = max_entry_count
        self.reject_similar_keys = reject_similar_keys
        self.expected = f"a mapping with each {entry_name} under its name"

    def parse_node(self, node: YamlNode, report: DiagnosticReport) -> ParsedSection | None:
        if not isinstance(node.value, dict):
            self.report_type_mismatch(node, report)
            return None
        if self.max_entry_count and len(node.value) > self.max_entry_count:
            raise report.build_fatal_error(
                node.line, node.column, f"more than {self.max_entry_count:,} {self.entry_name}s; split the spec"
            )
        section = ParsedSection(node)
        names_by_canonical_form: dict[str, str] = {}
        for name, child in node.value.items():
            key_node = section.locate_key(name)
            self.key_type.parse_node(key_node, report)
            if self.reject_similar_keys:
                first_name = names_by_canonical_form.setdefault(name.upper().replace("-", "_"), name)
                if first_name != name:
                    report.add_error(
                        key_node,
                        f"{quote_value(name)} differs from {quote_value(first_name)} only by case or - and _; "
                        "rename one",
                    )
            value = self.value_type.parse_node(child, report)
            if isinstance(value, ParsedSection):
                value.location = key_node
            if value is not None:
                section[name] = value
        return section

    def build_json_schema(self) -> dict[str, Any]:
        is_nullable = isinstance(self.value_type, ObjectType) and not self.value_type.required_keys
        value_schema = _build_nullable_schema(self.value_type) if is_nullable else self.value_type.build_json_schema()
        return {
            "type": "object",
            "propertyNames": self.key_type.build_json_schema(),
            "additionalProperties": value_schema,
        }


def _build_nullable_schema(field_type: FieldType) -> dict[str, Any]:
    return {"anyOf": [field_type.build_json_schema(), {"type": "null"}]}
