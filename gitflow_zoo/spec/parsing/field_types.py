"""The types of scalar, list and JSON values in a spec."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.diagnostics import DiagnosticReport, quote_value
from gitflow_zoo.spec.parsing import durations, scalars
from gitflow_zoo.spec.parsing.yaml_document import YamlNode

_YAML_CORE_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_NON_FINITE_PATTERN = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")


class FieldType(ABC):
    """The type of a key's value. It parses a YAML node, and describes itself as JSON Schema."""

    expected: str

    @abstractmethod
    def parse_node(self, node: YamlNode, report: DiagnosticReport) -> Any:
        """Return the value of `node`. If it is invalid, add the error to `report` and return None."""

    @abstractmethod
    def build_json_schema(self) -> dict[str, Any]: ...

    def report_type_mismatch(self, node: YamlNode, report: DiagnosticReport) -> None:
        if isinstance(node.value, str):
            actual = "nothing" if node.is_null else quote_value(node.value)
        else:
            actual = "a list" if isinstance(node.value, list) else "a mapping"
        report.add_error(node, f"expected {self.expected}, but found {actual}")


class ScalarType(FieldType):
    """A type whose value is parsed from the text of a non-null scalar."""

    def parse_node(self, node: YamlNode, report: DiagnosticReport) -> Any:
        try:
            value = self.parse_text(node.value) if isinstance(node.value, str) and not node.is_null else None
        except Refused as error:
            report.add_error(node, str(error))
            return None
        if value is None:
            self.report_type_mismatch(node, report)
        return value

    @abstractmethod
    def parse_text(self, text: str) -> Any:
        """Return the value of `text`, or None on a type mismatch. Raise `Refused` to report a more specific error."""


class StringType(ScalarType):
    """Any scalar, as literal text without type conversion."""

    expected = "text"

    def __init__(self, *, is_template: bool = False) -> None:
        self.is_template = is_template

    def parse_node(self, node: YamlNode, report: DiagnosticReport) -> Any:
        if node.template_comment and (self.is_template or not node.template_comment.startswith("# ")):
            report.add_error(
                node, f"YAML drops {quote_value(node.template_comment)} as a comment; put the whole value in quotes"
            )
            return None
        return super().parse_node(node, report)

    def parse_text(self, text: str) -> str | None:
        if scalars.NUL_OR_SURROGATE_PATTERN.search(text):
            raise Refused("text cannot contain a NUL or half of a surrogate pair; remove that escape")
        return text

    def build_json_schema(self) -> dict[str, Any]:
        return {"type": ["string", "number", "boolean"]}


class PatternType(ScalarType):
    """A string that matches `pattern` in full. `expected` describes the pattern in error messages."""

    def __init__(self, pattern: str, expected: str) -> None:
        self.pattern = re.compile(pattern)
        self.expected = expected

    def parse_text(self, text: str) -> str | None:
        return text if self.pattern.fullmatch(text) else None

    def build_json_schema(self) -> dict[str, Any]:
        return {"type": ["string", "number"], "pattern": f"^(?:{self.pattern.pattern})$"}


class BooleanType(ScalarType):
    """`true`, `yes` or `on`, or `false`, `no` or `off`, in any letter case."""

    expected = "true or false"

    def parse_text(self, text: str) -> bool | None:
        return scalars.parse_boolean(text)

    def build_json_schema(self) -> dict[str, Any]:
        return {"enum": [True, False, "yes", "no", "on", "off"]}


class NumberType(ScalarType):
    """A finite number between the optional, inclusive bounds `minimum` and `maximum`."""

    def __init__(self, minimum: float | None = None, maximum: float | None = None, *, is_integer: bool = False) -> None:
        self.minimum, self.maximum, self.is_integer = minimum, maximum, is_integer
        self.expected = "a whole number" if is_integer else "a number"

    def parse_text(self, text: str) -> float | None:
        value = scalars.parse_number(text)
        if value is None or (self.is_integer and value != int(value)):
            return None
        if bound := scalars.describe_violated_bound(value, self.minimum, self.maximum):
            raise Refused(f"{quote_value(text)} is out of range; use {bound}")
        return int(value) if self.is_integer else value

    def build_json_schema(self) -> dict[str, Any]:
        bounds = {"minimum": self.minimum, "maximum": self.maximum}
        schema = {"type": "integer" if self.is_integer else "number"}
        return schema | {keyword: bound for keyword, bound in bounds.items() if bound is not None}


class DurationType(ScalarType):
    """A duration such as `90s`, parsed to seconds."""

    expected = "a duration such as 90s"

    def __init__(self, *, allow_zero: bool = False) -> None:
        self.allow_zero = allow_zero

    def parse_text(self, text: str) -> float:
        seconds = durations.parse_duration(text)
        if not seconds and not self.allow_zero:
            raise Refused("a timeout must be longer than 0; write null for none")
        return seconds

    def build_json_schema(self) -> dict[str, Any]:
        return {"type": "string", "pattern": durations.DURATION_PATTERN}


class ChoiceType(FieldType):
    """One of the strings in `options`."""

    def __init__(self, options: Collection[str]) -> None:
        self.options = options
        self.expected = f"one of {', '.join(options)}"

    def parse_node(self, node: YamlNode, report: DiagnosticReport) -> Any:
        if not isinstance(node.value, str):
            self.report_type_mismatch(node, report)
        elif node.value not in self.options:
            report.add_unknown_name(node, "value", node.value, self.options)
        else:
            return node.value
        return None

    def build_json_schema(self) -> dict[str, Any]:
        return {"enum": list(self.options)}


class ListType(FieldType):
    """A list of `item_type` values, with duplicates removed. A single value is accepted as a list of one."""

    def __init__(self, item_type: FieldType) -> None:
        self.item_type = item_type

    def parse_node(self, node: YamlNode, report: DiagnosticReport) -> Any:
        values = [
            self.item_type.parse_node(child, report)
            for child in (node.value if isinstance(node.value, list) else [node])
        ]
        return None if None in values else tuple(dict.fromkeys(values))

    def build_json_schema(self) -> dict[str, Any]:
        return {
            "anyOf": [
                {"type": "array", "items": self.item_type.build_json_schema()},
                self.item_type.build_json_schema(),
            ]
        }


class JsonValueType(FieldType):
    """Any JSON value, typed by YAML 1.2's core rules."""

    def __init__(self, *json_types: str) -> None:
        self.json_types = json_types

    def parse_node(self, node: YamlNode, report: DiagnosticReport) -> Any:
        value = node.value
        if isinstance(value, dict):
            return {key: self.parse_node(child, report) for key, child in value.items()}
        if isinstance(value, list):
            return [self.parse_node(child, report) for child in value]
        if not node.is_plain:
            return StringType().parse_node(node, report)
        if node.is_null:
            return None
        if _NON_FINITE_PATTERN.fullmatch(value):
            report.add_error(node, f"JSON has no number {quote_value(value)}; write a finite one, or put it in quotes")
        number = scalars.parse_number(value)
        return _YAML_CORE_BOOLEANS.get(value, value) if number is None else number

    def build_json_schema(self) -> dict[str, Any]:
        return {"type": list(self.json_types)}


class StringOrJsonType(FieldType):
    """A string, or inline JSON data if the node is a list or a mapping."""

    def __init__(self, json_type: JsonValueType) -> None:
        self.json_type = json_type

    def parse_node(self, node: YamlNode, report: DiagnosticReport) -> Any:
        return (StringType() if isinstance(node.value, str) else self.json_type).parse_node(node, report)

    def build_json_schema(self) -> dict[str, Any]:
        return {"anyOf": [StringType().build_json_schema(), self.json_type.build_json_schema()]}


SINGLE_LINE_TYPE = PatternType(r"[^\x00-\x20\x7f][^\x00-\x1f\x7f]*", "one line of text")
