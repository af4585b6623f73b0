"""Assemble the chapter drafts into a book, and their voice-overs into a timed narration script."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

WORDS_PER_MINUTE = 150
# Chinese and Japanese have no spaces, and about two characters take as long to say as a word.
WORD_PATTERN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]{1,2}|[^\s\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]+")
CODE_OR_HEADING_PATTERN = re.compile(r"(^(`{3,}|~{3,}).*?^\2)|^(?=#{1,5} )", re.MULTILINE | re.DOTALL)


def main() -> None:
    context = json.loads(Path(os.environ["ZOO_CONTEXT"]).read_bytes())
    # The paths of a `foreach` artifact are in the order of the stage's items.
    texts = {name: [Path(path).read_text("utf-8-sig") for path in paths] for name, paths in context["inputs"].items()}
    title = json.loads(texts["script"][0])["title"]
    chapter_titles = [chapter["title"] for chapter in json.loads(texts["script"][0])["chapters"]]

    book, narration, table_of_contents, elapsed_seconds = [], [], [], 0.0
    for index, planned_title in enumerate(chapter_titles):
        heading, body = _split_heading(texts["drafts"][index], planned_title)
        voice_over = texts["voice_overs"][index].strip()
        table_of_contents.append(f"{index + 1}. {heading}")
        # Demote the draft's headings by one level, except inside code blocks.
        book += [f"## {index + 1}. {heading}", CODE_OR_HEADING_PATTERN.sub(lambda match: match[1] or "#", body)]
        narration += [f"## {index + 1}. {heading} ({_format_duration(elapsed_seconds)})", voice_over]
        elapsed_seconds += len(WORD_PATTERN.findall(voice_over)) * 60 / WORDS_PER_MINUTE

    duration_notice = f"About {_format_duration(elapsed_seconds)} when read aloud at {WORDS_PER_MINUTE} words a minute."
    _write_paragraphs("ZOO_OUTPUT_BOOK", f"# {title}", "\n".join(table_of_contents), *book)
    _write_paragraphs("ZOO_OUTPUT_NARRATION", f"# {title}", duration_notice, *narration)
    _write_paragraphs(
        "ZOO_SUMMARY",
        duration_notice,
        "Requested changes go to the script, and only the chapters that change are redone.",
    )


def _split_heading(draft: str, default_heading: str) -> tuple[str, str]:
    """Return the heading and body of `draft`, using `default_heading` if it has no heading.

    The draft's heading takes precedence over the script's, because the editor may have changed it.
    """
    first_line, _, body = draft.strip().partition("\n")
    return (first_line[2:].strip(), body.strip()) if first_line.startswith("# ") else (default_heading, draft.strip())


def _format_duration(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))


def _write_paragraphs(path_variable: str, *paragraphs: str) -> None:
    """Write `paragraphs` to the file that the environment variable `path_variable` names."""
    Path(os.environ[path_variable]).write_text("\n\n".join(paragraphs) + "\n", "utf-8")


if __name__ == "__main__":
    main()
