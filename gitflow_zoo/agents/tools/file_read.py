"""The tools of the `file_read` capability, and the implementation of `read_file`."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from gitflow_zoo.agents import media
from gitflow_zoo.agents.providers.base import TextPart
from gitflow_zoo.agents.tools.base import Tool, ToolOutput, define_tool
from gitflow_zoo.agents.tools.file_search import build_search_tools
from gitflow_zoo.agents.tools.line_format import format_numbered_line, split_lines
from gitflow_zoo.agents.tools.path_policy import read_base_version, read_file_bytes, resolve_readable_path
from gitflow_zoo.core.redaction import redact_secrets
from gitflow_zoo.errors import TaskError
from gitflow_zoo.execution.job import Job
from gitflow_zoo.spec.agent_config import Agent
from gitflow_zoo.spec.parsing.file_content import decode_file_content, normalize_line_endings

MAX_READ_CHARACTERS = 50_000
# Every request repeats the earlier results. With the first message's attachments, these stay below the API's limits
# of 32 MB and 100 pages.
MAX_TOTAL_MEDIA_BYTES = 10_000_000
MAX_TOTAL_PAGE_COUNT = 60
PositiveInteger = Annotated[int, Meta(ge=1, le=10**9)]


class ReadFileArguments(Struct):
    """Read a text file, a PDF or an image. Each line of text is preceded by its number and a tab, which are not part
    of the file. A long file comes in parts: `start` is the first line, or a PDF's first page, and `count` is how many.
    `column` starts within a very long line."""

    path: str
    start: PositiveInteger = 1
    count: PositiveInteger | None = None
    column: PositiveInteger = 1


def build_file_read_tools(job: Job, agent: Agent) -> list[Tool]:
    tools = [define_tool("read_file", ReadFileArguments, _FileReader(job, agent).read_file), *build_search_tools(job)]
    return [replace(tool, is_paginated=True) for tool in tools]


class _FileReader:
    def __init__(self, job: Job, agent: Agent) -> None:
        self._job, self._agent = job, agent
        self._attachment_budget = media.AttachmentBudget(MAX_TOTAL_MEDIA_BYTES, MAX_TOTAL_PAGE_COUNT)

    def read_file(self, arguments: ReadFileArguments) -> ToolOutput:
        file = resolve_readable_path(self._job, arguments.path)
        if not file.is_file():
            raise TaskError(f"{arguments.path} is not a file. list_files shows what there is.")
        try:
            return self._read_content(file, arguments)
        except TaskError as error:
            raise TaskError(f"{arguments.path}: {error}.") from None

    def _read_content(self, file: Path, arguments: ReadFileArguments) -> ToolOutput:
        data = read_file_bytes(file)
        text, encoding, media_type = decode_file_content(data, lambda: read_base_version(self._job, file))
        if text is not None:
            excerpt = self._format_lines(split_lines(normalize_line_endings(text)), arguments)
            return excerpt if encoding in ("ascii", "utf-8") else f"{excerpt}\n[Decoded as {encoding}.]"
        if media_type == media.PDF_TYPE:
            return self._read_pdf_pages(media.PdfDocument(data), arguments)
        if media_type not in media.IMAGE_TYPES:
            raise TaskError(f"it is binary ({media_type}), not text, a PDF or a PNG, JPEG, GIF or WebP image")
        if not self._attachment_budget.try_reserve(image := media.build_media_part(media_type, data)):
            raise TaskError("this conversation has reached its limit of images and PDF pages; continue without it")
        return [image]

    def _format_lines(self, lines: list[str], arguments: ReadFileArguments) -> str:
        """Return the requested `lines` with their numbers, and the arguments for the next read if more remains."""
        if not lines:
            return "[The file is empty.]"
        if arguments.start > len(lines):
            raise TaskError(f"it has only {len(lines)} lines")
        rows: list[str] = []
        remaining_characters = MAX_READ_CHARACTERS
        for number, line in enumerate(lines[arguments.start - 1 :][: arguments.count], arguments.start):
            # Redact first, because a part of a secret could not be recognized.
            line = redact_secrets(line, self._job.secrets)[0 if rows else arguments.column - 1 :]
            if len(line) > remaining_characters:
                if rows:
                    break
                next_position = f"start={number}, column={arguments.column + MAX_READ_CHARACTERS}"
                row = format_numbered_line(number, line[:MAX_READ_CHARACTERS])
                return f"{row}\n[The line continues. Read on with {next_position}.]"
            rows.append(format_numbered_line(number, line))
            remaining_characters -= len(rows[-1]) + 1
        if (next_number := arguments.start + len(rows)) <= len(lines):
            rows.append(f"[It has {len(lines)} lines. Read on with start={next_number}.]")
        return "\n".join(rows)

    def _read_pdf_pages(self, document: media.PdfDocument, arguments: ReadFileArguments) -> ToolOutput:
        """Return as many of the requested pages as fit, as a document if possible, or else as text."""
        if arguments.start > document.page_count:
            raise TaskError(f"it has only {document.page_count} pages")
        requested_pages = range(arguments.start - 1, document.page_count)[: arguments.count][: media.MAX_PDF_PAGE_COUNT]
        supports_documents = media.supports_pdf_documents(self._agent)
        pages = requested_pages[: self._attachment_budget.remaining_page_count]
        while supports_documents and pages:
            if part := document.build_document_part(pages, self._attachment_budget):
                return [TextPart(f"Pages {pages.start + 1} to {pages.stop} of {document.page_count}:"), part]
            pages = pages[: len(pages) // 2]
        text, last_page_number = "", arguments.start
        for index in requested_pages:
            page_text = document.extract_page_text(index)
            if text and len(text) + len(page_text) > MAX_READ_CHARACTERS:
                break
            text, last_page_number = f"{text}\n\n{page_text}".strip(), index + 1
        if not text:
            cause = "they exceed the size limit for attachments" if supports_documents else "a scan needs Claude or OCR"
            raise TaskError(f"pages {arguments.start} to {last_page_number} contain no text, and {cause}")
        return f"The text of pages {arguments.start} to {last_page_number} of {document.page_count}:\n{text}"
