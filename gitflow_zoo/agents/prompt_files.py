"""Renders files for a prompt: small files inline, and large files as paths that the agent can read."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from gitflow_zoo.agents import media
from gitflow_zoo.agents.providers.base import ContentPart
from gitflow_zoo.agents.tools.path_policy import read_file_bytes, resolve_readable_path, walk_workspace_files
from gitflow_zoo.core.text_sanitization import build_code_fence
from gitflow_zoo.errors import TaskError
from gitflow_zoo.execution.job import Job
from gitflow_zoo.spec.artifact_paths import WHOLE_TREE_PATH
from gitflow_zoo.spec.parsing.file_content import decode_file_content, normalize_line_endings

type PromptPart = str | ContentPart
"""A paragraph, which is joined with adjacent paragraphs, or an attachment."""

CONTEXT_SHARE = 1 / 6
"""The part of the model's context that one `PromptFiles` fills."""
CONTEXT_SHARE_WITHOUT_TOOLS = 0.4
"""The part for a stage that cannot read files itself, and so fails if one is omitted."""
MAX_FILE_SHARE = 0.4
"""The part of that budget that one text file may use, if the stage can read it instead."""
BYTES_PER_TOKEN = 3
TOKENS_PER_PAGE = 2000
MAX_TOTAL_MEDIA_BYTES = 6_000_000
"""The inputs, the draft and `read_file` share a request of 32 MB. A stage without tools may use twice this."""
MAX_PROMPT_FILE_COUNT = 200
CONTEXT_TOKENS_PER_NAMED_FILE = 400
MIN_SAMPLE_BYTES = 65_536
MIN_DEDUPLICATED_CHARACTERS = 200
"""A file of at least this length is omitted if the stage's prompt already contains its text."""


def wrap_in_code_fence(text: str) -> str:
    """Return `text` in a code fence that nothing in `text` can close."""
    fence = build_code_fence(text)
    return "\n".join([fence, text.removesuffix("\n"), fence])


class PromptFiles:
    """Renders files inline until they fill their share of a context of `context_tokens`."""

    def __init__(self, job: Job, context_tokens: int) -> None:
        self._job = job
        self._can_read_files = "file_read" in job.stage.requires or job.can_run_programs
        context_share = CONTEXT_SHARE if self._can_read_files else CONTEXT_SHARE_WITHOUT_TOOLS
        self._remaining_bytes = self._max_file_bytes = round(context_tokens * context_share * BYTES_PER_TOKEN)
        """The size of the UTF-8 text that still fits. An attachment counts as text of the same token count."""
        self._max_file_count = MAX_PROMPT_FILE_COUNT
        if self._can_read_files:
            self._max_file_bytes = round(self._remaining_bytes * MAX_FILE_SHARE)
            self._max_file_count = min(MAX_PROMPT_FILE_COUNT, context_tokens // CONTEXT_TOKENS_PER_NAMED_FILE)
        max_media_bytes = MAX_TOTAL_MEDIA_BYTES * (1 if self._can_read_files else 2)
        self._attachment_budget = media.AttachmentBudget(max_media_bytes, media.MAX_PDF_PAGE_COUNT)
        self._input_paths = {path for binding in job.inputs.values() for path in binding.paths}

    def render_paths(self, paths: Sequence[str], *, is_required: bool = False) -> Iterator[PromptPart]:
        """Yield the parts that show the files under `paths`.

        Raise `TaskError` for a required file that the agent cannot read, so that the model does not guess. A file
        that an input names, rather than contains, is always required.
        """
        if WHOLE_TREE_PATH in paths:
            yield "The whole workspace."
            return
        all_files = (
            file for path in paths for file in (walk_workspace_files(self._job, path) if path.endswith("/") else [path])
        )
        files = list(itertools.islice(all_files, self._max_file_count + 1))
        for path in files[: self._max_file_count]:
            yield from self._render_file(path, is_required or path in self._input_paths)
        if len(files) > self._max_file_count:
            yield self._describe_omitted_content(
                f"Only the first {self._max_file_count} files are named here. The others lie beside them"
            )
        if not files:
            yield f"{', '.join(paths)}: no files."

    def _render_file(self, path: str, is_required: bool) -> list[PromptPart]:
        file = resolve_readable_path(self._job, path)
        if not file.is_file():
            return [f"{path} does not exist yet."]
        try:
            parts = self._render_content(path, file)
        except TaskError as error:
            if is_required and not self._job.can_run_programs:
                raise TaskError(f"the model cannot read {path}: {error}") from None
            return [f"{path} is not shown here: {error}."]
        return parts or [self._describe_omitted_content(f"{path} ({file.stat().st_size:,} bytes) is not shown here")]

    def _render_content(self, path: str, file: Path) -> list[PromptPart]:
        """Return no parts if `file` exceeds the budget. Raise `TaskError` if it is not in a readable format."""
        # Text shrinks by at most a factor of 4 when it is converted to UTF-8.
        sample_bytes = max(4 * self._max_file_bytes, MIN_SAMPLE_BYTES)
        with file.open("rb") as stream:
            text, encoding, media_type = decode_file_content(stream.read(sample_bytes))
        if text is not None:
            label = path if encoding in ("ascii", "utf-8") else f"{path} (decoded as {encoding})"
            return self._render_text(label, normalize_line_endings(text)) if file.stat().st_size <= sample_bytes else []
        if media_type not in (media.PDF_TYPE, *media.IMAGE_TYPES):
            raise TaskError(f"it is binary ({media_type}); convert it to text, PDF, PNG, JPEG, GIF or WebP")
        if (agent := self._job.agent) is None or agent.is_program:
            return []
        if media_type != media.PDF_TYPE:
            image = media.build_media_part(media_type, read_file_bytes(file))
            is_attached = self._has_tokens_for_pages(1) and self._attachment_budget.try_reserve(image)
            return self._render_attachment(path, image, 1) if is_attached else []
        document = media.PdfDocument(read_file_bytes(file))
        if not media.supports_pdf_documents(agent):
            return self._render_pdf_text(path, document)
        if not self._has_tokens_for_pages(document.page_count):
            return []
        part = document.build_document_part(range(document.page_count), self._attachment_budget)
        return self._render_attachment(path, part, document.page_count) if part else []

    def _render_text(self, label: str, text: str) -> list[PromptPart]:
        if len(text) >= MIN_DEDUPLICATED_CHARACTERS and text.strip() in self._job.prompt:
            return [f"{label} is quoted in the task."]
        if (byte_count := len(text.encode())) > min(self._remaining_bytes, self._max_file_bytes):
            return []
        self._remaining_bytes -= byte_count
        return [f"{label}:\n{wrap_in_code_fence(text)}"]

    def _render_pdf_text(self, path: str, document: media.PdfDocument) -> list[PromptPart]:
        text = ""
        for index in range(document.page_count):
            if len(text := f"{text}\n\n{document.extract_page_text(index)}".strip()) > self._max_file_bytes:
                return []
        if not text:
            raise TaskError("the PDF contains no text; a scan needs a Claude model, or OCR first")
        return self._render_text(f"{path} (the text of a PDF)", text)

    def _has_tokens_for_pages(self, page_count: int) -> bool:
        return page_count * TOKENS_PER_PAGE * BYTES_PER_TOKEN <= self._remaining_bytes

    def _render_attachment(self, path: str, part: ContentPart, page_count: int) -> list[PromptPart]:
        self._remaining_bytes -= page_count * TOKENS_PER_PAGE * BYTES_PER_TOKEN
        return [f"{path}:", part]

    def _describe_omitted_content(self, description: str) -> str:
        if not self._can_read_files:
            raise TaskError(f"the inputs are too large for a prompt ({description}); let the stage use `file_read`")
        return f"{description}. Read what you need."
