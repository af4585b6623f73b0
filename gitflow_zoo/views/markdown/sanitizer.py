"""Rewrite untrusted Markdown so that it keeps its formatting and has no other effect.

The source is parsed, and new Markdown is written from the tree with all text escaped. The result has only the
constructs that this module writes, so its safety does not depend on a forge parsing the source as markdown-it does.
"""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from gitflow_zoo.core.text_sanitization import build_code_fence
from gitflow_zoo.views import escaping
from gitflow_zoo.views.escaping import WORD_JOINER

# This preset has tables and strikethrough, and parses HTML as text.
_PARSER = MarkdownIt("js-default")
_BARE_URL_PATTERN = re.compile(r"(\bhttps?://(?:[^\s<>()\"]|\([^\s<>()\"]*\))*(?:[\w/=-]|\([^\s<>()\"]*\)))")
_TASK_MARKER_PATTERN = re.compile(r"\\\[([ xX])\\\] ")
# A forge draws these languages instead of showing their source, and some can load images or hide text.
_LANGUAGE_PATTERN = re.compile(r"(?!mermaid|mmd|math|geojson|topojson|stl)[a-z][a-z0-9+#-]{0,19}", re.IGNORECASE)
_DELIMITERS_BY_ALIGNMENT = {"text-align:left": ":--", "text-align:center": ":-:", "text-align:right": "--:"}


def sanitize_markdown(text: str) -> str:
    """Return Markdown that looks like `text`, with no HTML, image, mention, reference or command."""
    tree = SyntaxTreeNode(_flatten_inline_tokens(_PARSER.parse(escaping.sanitize_post_text(text))))
    return escaping.neutralize_post_commands(_render_blocks(tree.children))


def _flatten_inline_tokens(tokens: list[Token]) -> list[Token]:
    """Replace the children of each inline token with their Markdown. Emphasis can nest too deeply for a tree."""
    for token in tokens:
        if token.type == "inline":
            token.content, token.children = _render_inline(token.children or []), None
    return tokens


def _render_blocks(nodes: Sequence[SyntaxTreeNode]) -> str:
    text, is_tight_paragraph = "", False
    for node in nodes:
        if block := _render_block(node):
            can_interrupt_paragraph = node.type.endswith("_list") and "start" not in node.attrs
            text += ("\n" if is_tight_paragraph and can_interrupt_paragraph else "\n\n") * bool(text) + block
            is_tight_paragraph = node.type == "paragraph" and node.hidden
    return text


def _render_block(node: SyntaxTreeNode) -> str:
    match node.type:
        case "paragraph":
            lines = (line.lstrip() or WORD_JOINER for line in node.children[0].content.split("\n"))
            return "\n".join(map(escaping.escape_block_start, lines))
        case "heading":
            # Gitea reads `{...}` as attributes, and a final `#` would close the heading.
            title = re.sub(r"(?<=[}#])$", WORD_JOINER, _get_single_line(node))
            return f"{'#' * int(node.tag[1])} {title}"
        case "blockquote":
            return _prefix_lines(_render_blocks(node.children), "> ", "> ")
        case "bullet_list" | "ordered_list":
            is_loose = any(
                child.type == "paragraph" and not child.hidden for item in node.children for child in item.children
            )
            return ("\n\n" if is_loose else "\n").join(_render_list_items(node))
        case "table":
            return _render_table(node)
        case "hr":
            return "___"
    return _render_code_block(node.content, node.info)


def _get_single_line(node: SyntaxTreeNode) -> str:
    return " ".join(node.children[0].content.split())


def _prefix_lines(text: str, first_prefix: str, other_prefix: str) -> str:
    return first_prefix + text.replace("\n", f"\n{other_prefix}")


def _render_list_items(node: SyntaxTreeNode) -> Iterator[str]:
    for number, item in enumerate(node.children, min(int(node.attrs.get("start", 1)), 10**8)):
        marker = f"{number if node.type == 'ordered_list' else ''}{node.markup} "
        content = _render_blocks(item.children) or WORD_JOINER
        if task_marker := _TASK_MARKER_PATTERN.match(content):
            content = f"[{task_marker[1]}] {content[task_marker.end() :]}"
        yield _prefix_lines(content, marker, " " * len(marker))


def _render_table(node: SyntaxTreeNode) -> str:
    rows = [row for section in node.children for row in section.children]
    cells = [[_get_single_line(cell) for cell in row.children] for row in rows]
    delimiters = [_DELIMITERS_BY_ALIGNMENT.get(str(cell.attrs.get("style")), "---") for cell in rows[0].children]
    return "\n".join(f"| {' | '.join(row)} |" for row in (cells[0], delimiters, *cells[1:]))


def _render_code_block(code: str, info: str) -> str:
    language = next(iter(info.split()), "")
    # cmark-gfm counts at most 255 characters of a fence, so a longer sequence of backticks could close any block.
    safe_code = escaping.neutralize_post_commands(re.sub(r"`{40}(?=`)", rf"\g<0>{WORD_JOINER}", code))
    # An applied suggestion would put the inserted characters into the file.
    is_altered_suggestion = language.lower() == "suggestion" and safe_code != code
    language = language if _LANGUAGE_PATTERN.fullmatch(language) and not is_altered_suggestion else ""
    fence = build_code_fence(safe_code)
    return f"{fence}{language}\n{safe_code}{'\n' * (safe_code[-1:] not in ('', '\n'))}{fence}"


def _render_inline(tokens: Sequence[Token]) -> str:
    parts: list[str] = []
    open_links: list[tuple[int, str]] = []
    for token in tokens:
        match token.type:
            case "link_open":
                open_links.append((len(parts), str(token.attrs["href"])))
            case "link_close":
                start, url = open_links.pop()
                label = "".join(parts[start:])
                parts[start:] = [label if open_links else _format_link(label, url)]
            case "image":
                label = escaping.escape_inline_text(token.content or "image")
                parts.append(label if open_links else _format_link(label, str(token.attrs["src"])))
            case "text" if not open_links:
                parts += _render_text_with_urls(token.content)
            case _:
                parts.append(_render_inline_leaf(token))
    text = ""
    for part in filter(None, parts):
        # Together these would be an image, a fence or a longer code delimiter.
        text += WORD_JOINER * (text[-1:] + part[0] in ("![", "~~", "``")) + part
    return text


def _render_inline_leaf(token: Token) -> str:
    match token.type:
        case "softbreak":
            return "\n"
        case "hardbreak":
            return "  \n"
        case "code_inline":
            return escaping.format_inline_code(token.content)
    return token.markup if token.nesting else escaping.escape_inline_text(token.content)


def _render_text_with_urls(text: str) -> Iterator[str]:
    for index, part in enumerate(_BARE_URL_PATTERN.split(text)):
        label = escaping.escape_inline_text(part)
        yield _format_link(label, part) if index % 2 else label


def _format_link(label: str, url: str) -> str:
    """Return a link if `url` is an absolute web address, or else only `label`, which is already escaped."""
    if not re.match(r"https?://", url, re.IGNORECASE):
        return label
    has_visible_label = any(character.isalnum() for character in label)
    label = label if has_visible_label else escaping.escape_inline_text(url)
    return f"[{label}]({quote(url, safe='/:%#?=&+,;@', errors='replace').replace('&', '&amp;')})"
