"""Escape untrusted text from users and models for terminals, GitHub Actions logs, Markdown and Mermaid."""

import re
from collections.abc import Callable

from gitflow_zoo.core.text_sanitization import build_code_fence, strip_control_sequences
lazy from gitflow_zoo.core.values import MAX_FAILURE_OUTPUT_CHARS

# The patterns are compiled on first use, because most commands need none of them.
_LINE_ENDING_PATTERN = r"\r\n?|[\x0b\x0c\u2028\u2029]"

WORD_JOINER = "\u2060"
"""An invisible character. Inserted into a token, it stops GitHub, an Actions runner and zoo from matching it."""

OMITTED_OUTPUT_MARKER = "[earlier output omitted]"

# These are separate patterns because a command's prefix can contain `<!--`, which one match would consume.
_ZOO_SYNTAX_PATTERNS = (r"<!(?=--)", r"^[^\w\n]*/(?=zoo\b)")
# On Gitea, `!N` is a reference like `#N`.
_AUTOLINK_PATTERN = r"(?<![A-Za-z0-9])(?:@(?=\S)|!(?=\d))|(?:#|gh-|/issues/|/pulls?/|/discussions/)(?=\d)"
# A squash merge can copy a pull request's text into a commit message, where directives apply even inside code blocks.
_COMMIT_DIRECTIVE_PATTERN = (
    r"\b(?:clos|fix|resolv)(?=(?:e|es|ed)?:?\s+\S{0,200}(?:[#!/]|gh-)\d)"
    # Before `#N`, do not rely on what GitHub counts as the start of a word.
    r"|(?:clos|fix|resolv)(?=es? \S{0,200}#\d)"
    r"|\[(?=(?:skip|no|ci|actions) )"
)
_BOT_COMMAND_PATTERNS = (
    r"^(?u:[^\S\n]|[>*+-])*/(?=[a-z][\w\\-]*(?u:\s|$))",
    r"\b(?:clos|fix|resolv|reopen|duplicate)(?=(?:e|es|ed|s| of)?:?[ \t]+[*_]*\[)",
)
"""A slash command such as `/approve`, and a keyword that acts on the issue to which the following link leads."""
_UNICODE_TAG_PATTERN = "[\U000e0000-\U000e007f]"
_INLINE_MARKUP_PATTERN = r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=[wW]{3})\."
_BLOCK_START_PATTERN = r"^(\d*)([#=+:-]|(?<=\d)[.)](?=\s|$))"


def sanitize_text(text: str) -> str:
    """Return `text` with control sequences removed and all line endings normalised to LF."""
    return text if text.isprintable() else strip_control_sequences(re.sub(_LINE_ENDING_PATTERN, "\n", text))


def truncate_text(text: str, max_length: int) -> str:
    """Return `text` limited to `max_length` characters, ending in an ellipsis if it was truncated."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def sanitize_line(text: str, max_length: int = 300) -> str:
    """Return `text` as a single line of at most `max_length` characters, without control sequences."""
    return truncate_text(" ".join(sanitize_text(text).split()), max_length)


def get_output_tail(output: str, max_line_count: int = 20, max_length: int | None = None) -> str:
    """Return the sanitised end of a task's `output`, limited to `max_line_count` lines and `max_length` characters.

    If it is truncated, `OMITTED_OUTPUT_MARKER` precedes it. The ledger may have truncated an `output` of `max_length`,
    which defaults to `MAX_FAILURE_OUTPUT_CHARS`.
    """
    max_length = max_length or MAX_FAILURE_OUTPUT_CHARS
    lines = sanitize_text(output).rstrip()[-max_length:].split("\n")
    is_truncated = len(lines) > max_line_count or len(output) >= max_length
    return "\n".join([OMITTED_OUTPUT_MARKER] * is_truncated + lines[-max_line_count:])


def escape_workflow_commands(text: str) -> str:
    """Escape everything in `text` that a GitHub Actions runner would parse as a workflow command."""
    return re.sub(r"(?m)^[^\S\n]*:(?=:)|#(?=#\[)", rf"\g<0>{WORD_JOINER}", text)


def escape_json_output(json_text: str) -> str:
    """Return JSON equivalent to `json_text` that contains no terminal control characters or workflow commands."""
    if json_text.isascii() and "\x7f" not in json_text and "##[" not in json_text:
        return json_text
    return re.sub(r"[\x7f-\x9f\u2028-\u202e]|#(?=#\[)", lambda match: f"\\u{ord(match[0]):04x}", json_text)


def format_workflow_command(name: str, message: str, **properties: object) -> str:
    """Format the GitHub Actions workflow command `name`, such as an `error` annotation."""

    def percent_encode(value: object, special_characters: str) -> str:
        return re.sub(f"[{special_characters}]", lambda match: f"%{ord(match[0]):02X}", sanitize_text(str(value)))

    property_list = ",".join(key + "=" + percent_encode(value, "%\n:,") for key, value in properties.items())
    return f"::{name}{' ' if property_list else ''}{property_list}::" + percent_encode(message, "%\n")


def escape_title(text: str, max_length: int = 120) -> str:
    """Escape `text` for the title of an issue or pull request, which a squash merge can use as a commit message."""
    return truncate_text(_neutralize_patterns(sanitize_line(text, max_length)), max_length)


def escape_commit_text(text: str, max_length: int) -> str:
    """Escape `text`, which may have several lines, for the body of a commit message."""
    return _neutralize_patterns(truncate_text(sanitize_text(text).strip(), max_length))


def _neutralize_patterns(
    text: str, patterns: tuple[str, ...] = (*_ZOO_SYNTAX_PATTERNS, _AUTOLINK_PATTERN, _COMMIT_DIRECTIVE_PATTERN)
) -> str:
    """Insert a word joiner after each match of `patterns` in `text`."""
    for pattern in patterns:
        text = re.sub(pattern, rf"\g<0>{WORD_JOINER}", text, flags=re.IGNORECASE | re.MULTILINE | re.ASCII)
    return text


def escape_html(text: str, max_length: int = 300) -> str:
    """Escape `text` for the content of an HTML element, where Markdown is not parsed."""
    return _escape_html_characters(_neutralize_patterns(sanitize_line(text, max_length)))


def _escape_html_characters(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def escape_markdown(text: str, max_length: int = 300) -> str:
    """Return Markdown that renders `text` literally on one line, in a sentence, a heading or a table cell."""
    return escape_block_start(_escape_inline_markup(escape_html(text, max_length)))


def _escape_inline_markup(html: str) -> str:
    # Gitea turns `[[NAME]]` into a link or an image after it has removed the backslashes.
    return re.sub(_INLINE_MARKUP_PATTERN, r"\\\g<0>", re.sub(r"\[(?=\[)", f"[{WORD_JOINER}", html))


def escape_block_start(line: str) -> str:
    """Escape the characters at the start of `line` that would begin a heading, a list or another block."""
    return re.sub(_BLOCK_START_PATTERN, r"\1\\\2", line)


def sanitize_post_text(text: str) -> str:
    """Return `sanitize_text(text)` without Unicode tag characters, which are invisible but which a model can read."""
    return re.sub(_UNICODE_TAG_PATTERN, "", sanitize_text(text))


def escape_inline_text(text: str) -> str:
    """Escape `text`, which is one fragment of a line of Markdown. Whitespace at its ends is kept."""
    fragment = _neutralize_fragment(re.sub(r"[ \t\n]+", " ", sanitize_post_text(text)))
    return _escape_inline_markup(_escape_html_characters(fragment)) or WORD_JOINER * bool(text)


def _neutralize_fragment(fragment: str) -> str:
    # The digit stands for the next fragment, which could complete a mention, a reference or Gitea's `[[`.
    return _neutralize_patterns(f"{fragment}0")[:-1] + WORD_JOINER * fragment.endswith("[")


def format_inline_code(code: str) -> str:
    """Format all of `code` as a code span, with backticks if it would also be harmless outside one."""
    is_harmless = code.strip() and not re.search(r"[`|<\\]|\]\(|\[\[", code) and _neutralize_fragment(code) == code
    return f"`{code}`" if is_harmless else f"<code>{escape_inline_text(code)}</code>"


def neutralize_post_commands(markdown: str) -> str:
    """Disable the markers, commands and closing keywords in `markdown`, also in code, where bots read them too."""
    return _neutralize_patterns(markdown, (*_ZOO_SYNTAX_PATTERNS, _COMMIT_DIRECTIVE_PATTERN, *_BOT_COMMAND_PATTERNS))


def escape_markdown_with_code(text: str, max_length: int = 300) -> str:
    """Escape `text` like `escape_markdown`, but render the parts between backticks as code spans."""
    parts = re.split(r"(?<!`)`([^`]+)`(?!`)", sanitize_line(text, max_length))
    for index, part in enumerate(parts):
        if index % 2:
            # Users copy `/zoo` commands, so those must not contain a word joiner.
            parts[index] = f"`{part}`" if re.fullmatch(r"/zoo [\w /.-]+", part) else format_code_span(part, max_length)
        else:
            parts[index] = part.replace(part.strip(), escape_markdown(part, max_length), 1)
    return "".join(parts)


def format_human_prompt(text: str, max_length: int) -> str:
    """Format the prompt of a human stage: fenced code as code blocks, and everything else as block quotes."""
    prompt = truncate_text(sanitize_text(text), max_length)
    # The pattern has two groups, so the parts repeat in the order prose, fence, code.
    parts = re.split(r"(?ms)^ {0,3}(`{3,}|~{3,})[^`\n]*\n(.*?)^ {0,3}\1[ \t]*$", prompt)
    blocks = (
        format_code_block(part) if index % 3 else format_block_quote(part, max_length, escape_markdown_with_code)
        for index, part in enumerate(parts)
        if index % 3 != 1
    )
    return "\n\n".join(block for block in blocks if block != "> ")


def format_block_quote(text: str, max_length: int = 4000, escape: Callable[[str, int], str] = escape_markdown) -> str:
    """Format `text` as a block quote that preserves line breaks and indentation, applying `escape` to each line."""
    lines = truncate_text(sanitize_text(text).strip(), max_length).expandtabs(4).split("\n")
    escaped_lines = (
        "&nbsp;" * min(len(line) - len(line.lstrip()), 16) + escape(line, max_length) if line.strip() else ""
        for line in lines
    )
    paragraphs = re.split(r"\n{2,}", "\n".join(escaped_lines))
    return "\n>\n".join("> " + paragraph.replace("\n", "  \n> ") for paragraph in paragraphs)


def format_code_span(text: str, max_length: int = 300) -> str:
    """Format `text` as a code span that is also safe in a table cell."""
    line = sanitize_line(text, max_length)
    if re.fullmatch(r"[\w ./:=,+'\"…-]+", line) and _neutralize_patterns(line) == line:
        return f"`{line}`"
    return f"<code>{escape_markdown(line, max_length)}</code>"


def format_code_block(text: str, language: str = "text") -> str:
    """Format `text` as a fenced code block, with a fence that `text` cannot close."""
    code = _neutralize_patterns(sanitize_text(text).strip("\n"), (*_ZOO_SYNTAX_PATTERNS, _COMMIT_DIRECTIVE_PATTERN))
    fence = build_code_fence(code)
    return f"{fence}{language}\n{code}\n{fence}"


def escape_mermaid_label(text: str, max_length: int = 40) -> str:
    """Escape `text` for use inside a quoted Mermaid label."""
    # Even inside quotes, Mermaid parses `$$` as maths, `fa:` as an icon and `direction LR` as a setting.
    label = _neutralize_patterns(
        sanitize_line(text, max_length), (*_ZOO_SYNTAX_PATTERNS, r"\$(?=\$)|(?<=fa)[bklrs]?(?=:)|direction(?= )")
    )
    encoded = re.sub(r"[^\w ,./()'\x80-\U0010ffff-]", lambda match: f"#{ord(match[0])};", label)
    return _neutralize_patterns(encoded, (_COMMIT_DIRECTIVE_PATTERN,)) or "…"
