"""Parsing of YAML text into nodes with source locations.

Only the parser's event stream is used. Nothing recurses, so the limits on depth and alias expansion apply before
the stack or memory can be exhausted. A scalar remains literal text until the type of its key converts it.
"""

import re
from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct

from gitflow_zoo.spec.diagnostics import DiagnosticReport, quote_value
from gitflow_zoo.spec.parsing.decoding import (
    MAX_NESTING_DEPTH,
    NESTING_LIMIT_MESSAGE,
    ContentError,
    decode_unicode_document,
)

MAX_SPEC_BYTES = 5 * 1024 * 1024
_YamlParser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_CORE_TAG_PREFIX = "tag:yaml.org,2002:"
_STRING_TAGS = ("!", f"{_CORE_TAG_PREFIX}str")
_SUPPORTED_TAGS = {
    *_STRING_TAGS,
    *(_CORE_TAG_PREFIX + name for name in ("int", "float", "bool", "null", "map", "seq", "merge")),
}
_NULL_LITERALS = ("", "~", "null", "Null", "NULL")
_TEMPLATE_COMMENT_PATTERN = re.compile(r"[ \t]+(#.*?\{[{%].*)")
# JSON encodes an emoji as a pair of surrogate escapes, which the YAML parser rejects. Their backslashes are masked with
# this placeholder, which preserves all source locations. Unicode reserves the character for such internal use.
_BACKSLASH_PLACEHOLDER = "\ufdd0"
_SURROGATE_PAIR_FORMAT = r"{0}u([dD][89abAB][0-9a-fA-F]{{2}}){0}u([dD][c-fC-F][0-9a-fA-F]{{2}})"
_ESCAPE_PATTERN = re.compile(r"\\\\|" + _SURROGATE_PAIR_FORMAT.format(r"\\"))
_QUOTE_TEMPLATE_HINT = "a value that starts with {{ must be put in quotes"


class YamlNode(Struct, gc=False):
    """A scalar, a sequence or a mapping, with the line and column where it starts."""

    value: str | list[YamlNode] | dict[str, YamlNode]
    line: int
    column: int
    is_plain: bool = False
    """True for an unquoted scalar, which may represent a number, a boolean or null."""
    template_comment: str = ""
    """The comment after an unquoted scalar, if the comment contains template syntax."""
    key_nodes: dict[str, YamlNode] | None = None
    expanded_size: int = 1
    """The approximate minimum length of the node's source text with its aliases expanded."""
    depth: int = 0

    @property
    def is_null(self) -> bool:
        return self.is_plain and self.value in _NULL_LITERALS


def read_spec_file(path: Path) -> bytes:
    """Return the bytes of a spec or of a file it references. Raise `ContentError` if it is unreadable or too large."""
    try:
        # Opening a pipe or a device could block indefinitely.
        if not path.is_file():
            raise ContentError("it is not a file; name a file" if path.exists() else "no such file; check the path")
        with path.open("rb") as file:
            data = file.read(MAX_SPEC_BYTES + 1)
    except OSError as error:
        raise ContentError(f"cannot be read ({error.strerror}); check the path and its permissions") from None
    if len(data) > MAX_SPEC_BYTES:
        raise ContentError("larger than 5 MB; split it")
    return data


def read_yaml_document(path: Path, report: DiagnosticReport) -> tuple[bytes, YamlNode]:
    """Return the bytes and the root node of the file at `path`. Raise `SpecError` if it cannot be read or parsed."""
    try:
        data = read_spec_file(path)
        return data, parse_yaml(decode_unicode_document(data), report)
    except ContentError as error:
        raise report.build_fatal_error(error.line or 1, error.column or 1, str(error)) from None


def parse_yaml(text: str, report: DiagnosticReport) -> YamlNode:
    """Return the root node of `text`. Raise `SpecError` for a fatal error, and add other errors to `report`."""
    if match := yaml.reader.Reader.NON_PRINTABLE.search(text):
        offset = match.start()
        line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
        raise report.build_fatal_error(
            line, column, f"the control character U+{ord(match[0]):04X} is not allowed; remove it"
        )
    try:
        return _NodeComposer(text, report).compose_document()
    except yaml.MarkedYAMLError as error:
        mark: Any = error.problem_mark
        raise report.build_fatal_error(
            mark.line + 1, mark.column + 1, _format_yaml_error(error, text, mark.index)
        ) from None


def _format_yaml_error(error: yaml.MarkedYAMLError, text: str, offset: int) -> str:
    if "nesting depth" in str(error.problem):
        return NESTING_LIMIT_MESSAGE
    line = text[text.rfind("\n", 0, offset) + 1 :].partition("\n")[0]
    if re.match(r" *\t", line):
        remedy = "indent with spaces, not tabs"
    elif line.startswith("```"):
        remedy = "remove the Markdown fence around the YAML"
    elif re.search("(?m)(^ *-?|:)\xa0", text):
        remedy = "replace the no-break spaces (U+00A0) in this file with ordinary ones"
    elif re.search(r"[:-] +\{\{", line):
        remedy = _QUOTE_TEMPLATE_HINT
    elif "mapping values" in str(error.problem):
        remedy = "check the indentation, and put text that contains ': ' in quotes"
    else:
        remedy = "check the indentation, quotes and brackets"
    context = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    return f"not valid YAML: {error.problem}{context}; {remedy}"


def _restore_surrogate_pairs(value: str, style: str) -> str:
    """Decode the masked surrogate pairs in `value` if `style` is double-quoted, or else restore their backslashes."""

    def restore_pair(match: re.Match[str]) -> str:
        if style == '"':
            return bytes.fromhex(match[1] + match[2]).decode("utf-16-be")
        return match[0].replace(_BACKSLASH_PLACEHOLDER, "\\")

    return re.sub(_SURROGATE_PAIR_FORMAT.format(_BACKSLASH_PLACEHOLDER), restore_pair, value)


class _NodeComposer:
    def __init__(self, text: str, report: DiagnosticReport) -> None:
        self.text = text
        self.report = report
        self.has_comments = "#" in text
        self.anchors: dict[str, YamlNode] = {}
        self.open_collections: list[tuple[Any, list[YamlNode]]] = []
        self.children: list[YamlNode] = []
        self.expanded_size = 0

    def compose_document(self) -> YamlNode:
        text = _ESCAPE_PATTERN.sub(
            lambda match: match[0].replace("\\", _BACKSLASH_PLACEHOLDER) if match[1] else match[0], self.text
        )
        for event in iter(_YamlParser(text).get_event, None):
            event_type = type(event)
            if event_type is yaml.ScalarEvent:
                self._append_node(self._build_scalar_node(event), event)
            elif event_type is yaml.MappingStartEvent or event_type is yaml.SequenceStartEvent:
                self._open_collection(event)
            elif event_type is yaml.MappingEndEvent or event_type is yaml.SequenceEndEvent:
                self._close_collection()
            elif event_type is yaml.AliasEvent:
                self._resolve_alias(event)
        documents = [node for node in self.children if not node.is_null]
        if len(documents) > 1:
            self.report.add_error(documents[1], "a second YAML document starts here; keep one in a file")
        return documents[0] if documents else YamlNode("", 1, 1, is_plain=True)

    def _build_fatal_error(self, event: Any, message: str) -> Exception:
        return self.report.build_fatal_error(event.start_mark.line + 1, event.start_mark.column + 1, message)

    def _append_node(self, node: YamlNode, event: Any) -> None:
        if event.anchor:
            self.anchors[event.anchor] = node
        if event.tag and event.tag not in _SUPPORTED_TAGS:
            self.report.add_error(
                node, f"unknown tag {quote_value(event.tag)}; put a value that starts with ! in quotes"
            )
        self.children.append(node)

    def _build_scalar_node(self, event: Any) -> YamlNode:
        mark, tag = event.start_mark, event.tag
        is_plain = tag not in _STRING_TAGS if tag else not event.style
        value = event.value
        if _BACKSLASH_PLACEHOLDER in value:
            value = _restore_surrogate_pairs(value, event.style)
        node = YamlNode(value, mark.line + 1, mark.column + 1, is_plain, expanded_size=len(value) + 1)
        self.expanded_size += node.expanded_size
        if (
            self.has_comments
            and not event.style
            and (comment := _TEMPLATE_COMMENT_PATTERN.match(self.text, event.end_mark.index))
        ):
            node.template_comment = comment[1]
        return node

    def _open_collection(self, event: Any) -> None:
        if len(self.open_collections) >= MAX_NESTING_DEPTH:
            raise self._build_fatal_error(event, NESTING_LIMIT_MESSAGE)
        self.open_collections.append((event, self.children))
        self.children = []

    def _close_collection(self) -> None:
        children = self.children
        start_event, self.children = self.open_collections.pop()
        node = YamlNode(children, start_event.start_mark.line + 1, start_event.start_mark.column + 1, depth=1)
        for child in children:
            node.expanded_size += child.expanded_size
            if child.depth >= node.depth:
                node.depth = child.depth + 1
        if type(start_event) is yaml.MappingStartEvent:
            self._populate_mapping(node, children)
        self._append_node(node, start_event)

    def _resolve_alias(self, event: Any) -> None:
        node = self.anchors.get(event.anchor)
        if node is None:
            raise self._build_fatal_error(
                event, f"no finished anchor is named {quote_value(event.anchor)}; define it above, or quote it"
            )
        self.expanded_size += node.expanded_size
        if self.expanded_size > MAX_SPEC_BYTES:
            raise self._build_fatal_error(event, "larger than 5 MB once its aliases are expanded; use fewer aliases")
        if len(self.open_collections) + node.depth > MAX_NESTING_DEPTH:
            raise self._build_fatal_error(event, NESTING_LIMIT_MESSAGE)
        self.children.append(node)

    def _populate_mapping(self, node: YamlNode, children: list[YamlNode]) -> None:
        values: dict[str, YamlNode] = {}
        keys: dict[str, YamlNode] = {}
        merge_sources: list[YamlNode] = []
        for key, value in zip(children[::2], children[1::2], strict=True):
            name = key.value
            if not isinstance(name, str):
                raise self.report.build_fatal_error(
                    node.line, node.column, f"a key must be text; {_QUOTE_TEMPLATE_HINT}"
                )
            if name == "<<" and key.is_plain:
                merge_sources += value.value if isinstance(value.value, list) else [value]
            elif name in keys:
                self.report.add_error(
                    key, f"the key {quote_value(name)} is already on line {keys[name].line}; keep one"
                )
            else:
                keys[name], values[name] = key, value
        for source in merge_sources:
            if not isinstance(source.value, dict) or source.key_nodes is None:
                self.report.add_error(source, "<< merges only mappings; give it the alias of one")
                continue
            for name, value in source.value.items():
                if name not in values:
                    keys[name], values[name] = source.key_nodes[name], value
        node.value, node.key_nodes = values, keys
