"""Convert untrusted Markdown to a JSON tree of elements. The page builds DOM nodes from it and never parses HTML."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

lazy from markdown_it import MarkdownIt
lazy from markdown_it.token import Token

MAX_NESTING_DEPTH = 40
"""Deeper elements are replaced by their content."""

type MarkdownNode = str | dict[str, Any]
"""Text, or an element with `tag`, `children` and `attributes`."""


@lru_cache(maxsize=64)
def parse_markdown_tree(text: str) -> list[MarkdownNode]:
    """Return the top-level nodes of `text`. HTML in it is text."""
    open_child_lists: list[list[MarkdownNode]] = [[]]
    for token in _iter_visible_tokens(MarkdownIt("js-default").parse(text)):
        siblings = open_child_lists[-1]
        if token.nesting < 0:
            open_child_lists.pop()
        elif token.nesting == 0:
            siblings.append(_convert_leaf(token))
        elif len(open_child_lists) > MAX_NESTING_DEPTH:
            open_child_lists.append(siblings)
        else:
            open_child_lists.append([])
            siblings.append(_build_element(token.tag, open_child_lists[-1], token))
    return open_child_lists[0]


def _iter_visible_tokens(tokens: list[Token]) -> Iterator[Token]:
    for token in tokens:
        if token.type == "inline":
            yield from token.children or ()
        elif not token.hidden:
            yield token


def _convert_leaf(token: Token) -> MarkdownNode:
    match token.type:
        case "fence" | "code_block":
            return _build_element("pre", [token.content], token)
        case "code_inline" | "image":
            return _build_element(token.tag, [token.content], token)
        case "hr" | "hardbreak":
            return _build_element(token.tag, [], token)
        case "softbreak":
            return "\n"
    return token.content


def _build_element(tag: str, children: list[MarkdownNode], token: Token) -> MarkdownNode:
    return {"tag": tag, "attributes": token.attrs, "children": children}
