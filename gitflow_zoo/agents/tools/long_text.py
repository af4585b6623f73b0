"""Abbreviates long text for a model, and provides the tool that reads the omitted part."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from gitflow_zoo.agents.tools.base import Tool, define_tool
from gitflow_zoo.core.text_sanitization import abbreviate_text
from gitflow_zoo.errors import TaskError

MAX_RESULT_CHARACTERS = 30_000
MAX_MATCHING_LINE_CHARACTERS = 500
READ_OUTPUT_TOOL_NAME = "read_output"


class ReadOutputArguments(Struct):
    """Read a long result or note of which you were shown only the head and tail, from the character `offset`. With
    `containing`, get only the lines that contain that text, each with its offset."""

    id: str
    offset: Annotated[int, Meta(ge=0)] = 0
    containing: str = ""


class LongTextStore:
    """Keeps the whole of each text that a model has seen abbreviated."""

    def __init__(self, texts_by_id: Mapping[str, str], context_tokens: int) -> None:
        self._texts_by_id = dict(texts_by_id)
        self._max_characters = min(MAX_RESULT_CHARACTERS, context_tokens // 2)
        self._max_page_characters = context_tokens
        """About a third of the context."""

    def abbreviate_text(self, text: str, is_page: bool) -> str:
        """Return `text` or its head and tail. A page that a tool has already limited may be longer."""
        if len(text) <= (self._max_page_characters if is_page else self._max_characters):
            return text
        text_id = f"output-{len(self._texts_by_id) + 1}"
        self._texts_by_id[text_id] = text
        hint = f"Read them with {READ_OUTPUT_TOOL_NAME}(id={text_id!r}, offset={{offset}})."
        return abbreviate_text(text, self._max_characters, hint)

    def build_tool(self, is_external: bool) -> Tool:
        tool = define_tool(READ_OUTPUT_TOOL_NAME, ReadOutputArguments, self._read_text)
        return replace(tool, is_external=is_external, is_paginated=True)

    def _read_text(self, arguments: ReadOutputArguments) -> str:
        if (text := self._texts_by_id.get(arguments.id)) is None:
            raise TaskError(f"There is no text {arguments.id!r}. There are: {', '.join(self._texts_by_id) or 'none'}.")
        if arguments.offset >= len(text):
            raise TaskError(f"It has only {len(text)} characters.")
        if arguments.containing:
            excerpt, end = self._find_lines(text, arguments.containing, arguments.offset)
        else:
            end = arguments.offset + self._max_characters
            excerpt = text[arguments.offset : end]
        return excerpt + (f"\n[It has {len(text)} characters. Continue with offset={end}.]" if end < len(text) else "")

    def _find_lines(self, text: str, substring: str, offset: int) -> tuple[str, int]:
        """Return the lines after `offset` that contain `substring`, and the offset at which the search stopped."""
        excerpt = ""
        while (index := text.find(substring, offset)) >= 0:
            if len(excerpt) > self._max_characters:
                return excerpt, offset
            start = max(text.rfind("\n", 0, index) + 1, index - MAX_MATCHING_LINE_CHARACTERS // 2)
            line = text[start : start + MAX_MATCHING_LINE_CHARACTERS].partition("\n")[0]
            excerpt += f"{start}: {line}\n"
            offset = max(start + len(line), index + 1)
        return excerpt or "No line contains it.", len(text)
