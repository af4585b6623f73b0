"""The previews of an artifact's files: text, parsed Markdown, or the type of an image."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from gitflow_zoo.server.markdown_tree import parse_markdown_tree
from gitflow_zoo.server.path_lists import build_path_list_json, format_file_path
from gitflow_zoo.spec.parsing.file_content import FileContent, decode_file_content
lazy from gitflow_zoo.engine.operations.read_artifacts import ArtifactFile

MAX_PREVIEW_FILE_COUNT = 100
MAX_FILE_TEXT_BYTES = 200_000
MAX_TOTAL_TEXT_BYTES = 1_000_000

_RASTER_MEDIA_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/avif", "image/bmp")
_MARKDOWN_PATH_PATTERN = re.compile(r"\.(md|markdown)$", re.IGNORECASE)


def build_artifact_preview(files: Sequence[ArtifactFile], deleted_paths: Sequence[str]) -> dict[str, Any]:
    """Return an entry for each of the first `files`. Only text counts towards `MAX_TOTAL_TEXT_BYTES`."""
    entries, remaining_bytes = [], MAX_TOTAL_TEXT_BYTES
    for file in files[:MAX_PREVIEW_FILE_COUNT]:
        entries.append(_build_file_entry(file, min(remaining_bytes, MAX_FILE_TEXT_BYTES)))
        remaining_bytes -= len((entries[-1]["text"] or "").encode())
    return {"files": entries, "left_out": len(files) - len(entries), "deleted": build_path_list_json(deleted_paths)}


def detect_image_type(path: str, content: FileContent) -> str | None:
    """Return the media type of the file if browsers can show it as an image."""
    if content.text is not None and path.lower().endswith(".svg"):
        return "image/svg+xml"
    return content.media_type if content.media_type in _RASTER_MEDIA_TYPES else None


def _build_file_entry(file: ArtifactFile, max_text_bytes: int) -> dict[str, Any]:
    data = file.read()
    content = decode_file_content(data)
    encoded_text = (content.text or "").encode()
    text = None if content.text is None else encoded_text[:max_text_bytes].decode(errors="ignore")
    entry = {
        "path": format_file_path(file.path),
        "size": len(data),
        "text": text,
        "cut": len(encoded_text) > max_text_bytes,
        "guessed_encoding": content.encoding if content.has_legacy_encoding else None,
        "digest": hashlib.sha256(data).hexdigest()[:16],
        "is_denied": file.is_denied,
        "is_image": detect_image_type(file.path, content) is not None,
    }
    return entry | {
        "markdown": parse_markdown_tree(text) if text and _MARKDOWN_PATH_PATTERN.search(file.path) else None
    }
