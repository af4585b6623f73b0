"""Writes a JSON value in the layout of an existing document, which may have comments and trailing commas."""

import json
import re
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any

from gitflow_zoo.spec.parsing.decoding import MAX_NESTING_DEPTH

DEFAULT_INDENT = "  "
_COMMENT = r"//[^\n]*|/\*(?s:.*?)\*/"
_TRIVIA_PATTERN = re.compile(rf"(?:\s+|{_COMMENT})*+")
_LINE_END_COMMENT_PATTERN = re.compile(rf"(?:(?:[ \t]*(?>{_COMMENT}))++(?=\s*\n))?")
_WHITESPACE_PATTERN = re.compile(r"\s*")
_SCALAR_PATTERN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\w.+-]+')


@dataclass
class _Node:
    """A value, with the source text that surrounds it in its container."""

    value: Any = None
    source: str = ""
    children: list[_Node] = field(default_factory=list)
    has_trailing_comma: bool = False
    opening_comment: str = ""
    closing_trivia: str = ""
    key: str | None = None
    leading_space: str = ""
    prefix: str = ""
    """The comments before the value and, in an object, its key and colon."""
    before_comma: str = ""
    line_end_comment: str = ""


class JsonDocument:
    """A parsed object or array. The constructor raises `ValueError` for any other `text`."""

    def __init__(self, text: str) -> None:
        self._text, self._offset = text, 0
        self._header = self._consume(_TRIVIA_PATTERN)
        self._root = self._parse_value(0)
        self._footer = self._consume(_TRIVIA_PATTERN)
        if self._offset < len(text) or not isinstance(self._root.value, dict | list):
            raise ValueError("not a JSON object or array")
        spaces = (child.leading_space for child in self._root.children)
        self.indent = next((space.rpartition("\n")[2] for space in spaces if "\n" in space), None)
        """The indentation of one level, or None if the members are not on their own lines."""
        self.has_final_newline = text.endswith("\n")

    def render_value(self, value: Any) -> str:
        """Return `value` as JSON in which everything that equals this document keeps its text and comments."""
        is_multiline = self.indent is not None or not self._root.children
        return self._header + self._render_node(self._root, value, "" if is_multiline else None) + self._footer

    def _render_node(self, node: _Node | None, value: Any, line_indent: str | None) -> str:
        """`line_indent` is the indentation of the line on which `value` starts, or None to keep it on that line."""
        if node and node.children and value and type(value) is type(node.value):
            return self._render_container(node, value, line_indent)
        if node and node.value == value and isinstance(node.value, bool) == isinstance(value, bool):
            return node.source
        indent = None if line_indent is None else DEFAULT_INDENT if self.indent is None else self.indent
        text = json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False)
        return text.replace("\n", f"\n{line_indent}")

    def _render_container(self, node: _Node, value: Any, line_indent: str | None) -> str:
        is_object = isinstance(value, dict)
        first_space, last_child = node.children[0].leading_space, node.children[-1]
        separator_space = last_child.leading_space or " " * (len(node.children) == 1)
        parts, needs_newline = ["[{"[is_object], node.opening_comment], False
        for index, (child, key, item) in enumerate(_pair_children(node, value)):
            space = child.leading_space if child and child is not node.children[0] else separator_space
            space = space if index else first_space
            space = f"\n{line_indent or ''}" if needs_newline and "\n" not in space else space
            prefix = child.prefix if child else f"{json.dumps(key, ensure_ascii=False)}: " * is_object
            item_text = self._render_node(child, item, space.rpartition("\n")[2] if "\n" in space else None)
            has_comma = node.has_trailing_comma or index < len(value) - 1
            parts += [space, prefix, item_text, child.before_comma if child else "", "," * has_comma]
            parts += [child.line_end_comment] if child else []
            needs_newline = bool(child and child.line_end_comment)
        needs_newline = needs_newline and not re.match(r"\s*\n", node.closing_trivia)
        return "".join([*parts, "\n" * needs_newline, node.closing_trivia, "]}"[is_object]])

    def _parse_value(self, depth: int) -> _Node:
        start, closing_bracket = self._offset, {"{": "}", "[": "]"}.get(self._text[self._offset : self._offset + 1])
        if closing_bracket is None or depth > MAX_NESTING_DEPTH:
            source = self._consume(_SCALAR_PATTERN)
            return _Node(json.loads(source), source)
        self._offset += 1
        node = _Node(has_trailing_comma=True, opening_comment=self._consume(_LINE_END_COMMENT_PATTERN))
        while True:
            space, comments = self._consume(_WHITESPACE_PATTERN), self._consume(_TRIVIA_PATTERN)
            if self._skip_character(closing_bracket):
                break
            if not node.has_trailing_comma:
                raise ValueError(f"expected a comma at offset {self._offset}")
            child = self._parse_member(depth + 1) if closing_bracket == "}" else self._parse_value(depth + 1)
            child.leading_space, child.prefix = space, comments + child.prefix
            node.children.append(child)
            value_end, trivia = self._offset, self._consume(_TRIVIA_PATTERN)
            node.has_trailing_comma = self._skip_character(",")
            if node.has_trailing_comma:
                child.before_comma = trivia
            else:
                self._offset = value_end
            child.line_end_comment = self._consume(_LINE_END_COMMENT_PATTERN)
        node.source, node.closing_trivia = self._text[start : self._offset], space + comments
        values = [child.value for child in node.children]
        node.value = {child.key: child.value for child in node.children} if closing_bracket == "}" else values
        return node

    def _parse_member(self, depth: int) -> _Node:
        start, key = self._offset, json.loads(self._consume(_SCALAR_PATTERN))
        self._consume(_TRIVIA_PATTERN)
        if not (isinstance(key, str) and self._skip_character(":")):
            raise ValueError(f"expected a key and a colon at offset {start}")
        self._consume(_TRIVIA_PATTERN)
        prefix = self._text[start : self._offset]
        node = self._parse_value(depth)
        node.key, node.prefix = key, prefix
        return node

    def _consume(self, pattern: re.Pattern[str]) -> str:
        if not (match := pattern.match(self._text, self._offset)):
            raise ValueError(f"expected a value at offset {self._offset}")
        self._offset = match.end()
        return match[0]

    def _skip_character(self, character: str) -> bool:
        is_present = self._text.startswith(character, self._offset)
        self._offset += is_present
        return is_present


def _pair_children(node: _Node, value: Any) -> list[tuple[_Node | None, str | None, Any]]:
    """Return the previous version, if there is one, the key and the value of each member of `value`."""
    if isinstance(value, dict):
        children_by_key = {child.key: child for child in node.children}
        return [(children_by_key.get(key), key, item) for key, item in value.items()]
    indexes_by_json = defaultdict[str, deque[int]](deque)
    for child_index, child in enumerate(node.children):
        indexes_by_json[json.dumps(child.value)].append(child_index)
    equal_indexes = [queue.popleft() if (queue := indexes_by_json[json.dumps(item)]) else None for item in value]
    unpaired_indexes = set(range(len(node.children))).difference(equal_indexes)
    pairs: list[tuple[_Node | None, str | None, Any]] = []
    next_index = 0
    for index, item in zip(equal_indexes, value, strict=True):
        if index is None and next_index in unpaired_indexes:  # It is an edit of the element at its position.
            unpaired_indexes.remove(index := next_index)
        next_index = next_index if index is None else index + 1
        pairs.append((None if index is None else node.children[index], None, item))
    return pairs
