"""Find the `/zoo` command in a comment, ignoring block quotes, code and the quoted part of an e-mail reply."""

import re
from typing import NamedTuple

from markdown_it import MarkdownIt

_MARKDOWN_PARSER = MarkdownIt("commonmark").disable("inline")
_COMMAND_PATTERN = re.compile(r" {0,3}/zoo(?!\S)", re.IGNORECASE)
_CODE_SPAN_PATTERN = re.compile(r"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)", re.DOTALL)
_EMAIL_SEPARATOR_PATTERN = re.compile(r"-- |\s*-{2,} ?(Original|Forwarded) Message ?-{2,}\s*", re.IGNORECASE)
_MOBILE_FOOTER_PATTERN = re.compile(
    r"Sent from my (iPhone|iPad|phone|Android|Galaxy|Samsung|mobile)( (Galaxy|smartphone|phone|device|tablet))*\.?"
    r"|Get Outlook for (iOS|Android|Mac)\S{0,60}",
    re.IGNORECASE,
)
# GitHub masks the addresses in incoming e-mail as ***@***.***>
_EMAIL_ADDRESS_PATTERN = re.compile(r"[\w*]@[\w*.-]+>")
_REPLY_ATTRIBUTION_PATTERN = re.compile(
    r"On .*(\b(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec).*\d{4}|\d+[/.-]\d+[/.-]\d+).* wrote:"
)
_FROM_HEADER_PATTERN = re.compile(r"\*{0,2}(From|Von|De|Da|Van|Från|От|发件人|差出人) ?[:：]")
_DATE_HEADER_PATTERN = re.compile(
    r"\*{0,2}(Sent|Date|Gesendet|Envoyé|Enviado|Inviato|Verzonden|Skickat|发送时间|送信日時) ?[:：]"
)


class SlashCommandMatch(NamedTuple):
    """A comment, split at its command line."""

    text_before: str
    command_line: str
    """The rest of the line after `/zoo`."""
    text_after: str

    @property
    def name(self) -> str:
        """The first word after `/zoo`, in lower case and without trailing punctuation."""
        return "".join(self.command_line.split()[:1]).lower().rstrip(".,:;!")

    @property
    def arguments(self) -> str:
        """All the text after `name`."""
        return f"{''.join(self.command_line.split(maxsplit=1)[1:])}\n{self.text_after}".strip()


def find_slash_command(comment: str) -> SlashCommandMatch | None:
    """Return the first command in `comment` with the author's text around it, or None if there is no command."""
    text = re.sub(r"\r\n?", "\n", comment.removeprefix("\ufeff"))
    lines = text.split("\n")
    prose_indexes, code_indexes = _classify_lines(text, lines)
    end = next(
        (index for index in range(len(lines)) if index not in code_indexes and _is_email_boundary(lines, index)), None
    )
    lines = _strip_quoted_email(lines[:end], code_indexes)
    for index, line in enumerate(lines):
        if index in prose_indexes and (match := _COMMAND_PATTERN.match(line)):
            return SlashCommandMatch("\n".join(lines[:index]), line[match.end() :], "\n".join(lines[index + 1 :]))
    return None


def _classify_lines(text: str, lines: list[str]) -> tuple[set[int], set[int]]:
    """Return the indexes of the lines that start in unquoted prose, and the indexes of the lines in code blocks."""
    prose_indexes: set[int] = set()
    code_indexes: set[int] = set()
    quote_depth = 0
    for token in _MARKDOWN_PARSER.parse(text):
        quote_depth += token.nesting if token.tag == "blockquote" else 0
        if token.map and token.type in ("fence", "code_block"):
            code_indexes.update(range(*token.map))
        elif token.map and token.type == "inline" and not quote_depth:
            paragraph = "\n".join(lines[slice(*token.map)])
            # Mask code spans with backticks, to detect the lines that start inside one.
            masked_lines = _CODE_SPAN_PATTERN.sub(lambda span: re.sub(".", "`", span[0]), paragraph).split("\n")
            prose_indexes.update(
                index for index, line in enumerate(masked_lines, token.map[0]) if not line.startswith("`")
            )
    return prose_indexes, code_indexes


def _is_email_boundary(lines: list[str], index: int) -> bool:
    """Return True if `lines[index]` starts a signature, or the header of a message that is included unquoted."""
    line, next_lines = lines[index].strip(), [line.strip() for line in lines[index + 1 : index + 5]]
    next_lines = [*filter(None, next_lines), ""]
    if re.fullmatch("_{10,}", line):
        return bool(_FROM_HEADER_PATTERN.match(next_lines[0]))
    if _FROM_HEADER_PATTERN.match(line):
        return bool(_EMAIL_ADDRESS_PATTERN.search(line) and any(map(_DATE_HEADER_PATTERN.match, next_lines)))
    return bool(_EMAIL_SEPARATOR_PATTERN.fullmatch(lines[index]))


def _strip_quoted_email(lines: list[str], code_indexes: set[int]) -> list[str]:
    """Remove a reply attribution or a mobile footer, and all that follows it, unless the author's text follows."""
    end = len(lines)
    for index in reversed(range(end)):
        line = lines[index].strip()
        if index >= end or not line or line.startswith(">"):
            continue
        if index in code_indexes or line.startswith("/"):
            break
        # "On Monday, Ada <ada@example.com> wrote:", in any language, possibly wrapped over two lines.
        previous_line = lines[index - 1].strip() if index else ""
        is_wrapped = bool(re.match(r"(On|Am|Le|El|Il|Op) .*\d{4}.*[^:.!?]$", previous_line[:300]))
        attribution = (f"{previous_line} {line}" if is_wrapped else line)[:300]
        if attribution.endswith((":", "：")) and (
            _EMAIL_ADDRESS_PATTERN.search(attribution) or _REPLY_ATTRIBUTION_PATTERN.fullmatch(attribution)
        ):
            end = index - is_wrapped
        elif _MOBILE_FOOTER_PATTERN.fullmatch(line):
            end = index
        else:
            break
    return lines[:end]
