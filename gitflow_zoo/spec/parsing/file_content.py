"""Converts the bytes of a user's file to text. Tools, prompts, diffs and previews all use this module."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

lazy import chardet

_EXCLUDED_ENCODINGS = (
    # These are stateful and 7-bit, so an ASCII file could be taken for them.
    *("iso2022_jp_2", "iso2022_jp_2004", "iso2022_jp_ext"),
    # Windows writes cp932, cp949 and cp874, which contain these. Python's shift_jis_2004 also decodes `\` as `¥`.
    *("shift_jis_2004", "euc_kr", "tis-620"),
)


class FileContent(NamedTuple):
    text: str | None
    """None for a binary file. It has no byte order mark, and its line endings are unchanged."""
    encoding: str | None
    """The name of a Python codec, or None for a binary file."""
    media_type: str
    """The MIME type, which depends only on the content."""

    @property
    def has_legacy_encoding(self) -> bool:
        """Whether `encoding` is neither ASCII nor Unicode, and therefore a guess."""
        return bool(self.encoding and not self.encoding.startswith(("ascii", "utf")))


def decode_file_content(data: bytes, read_original: Callable[[], bytes | None] = bytes) -> FileContent:
    """Detect the type and encoding of `data`, and decode it if it is text.

    `read_original` returns an earlier version of the file. A few changed characters can make another legacy encoding
    more likely, so if both versions have one, that of the earlier version is used.
    """
    content = _detect_and_decode(data)
    if content.has_legacy_encoding and (original := _detect_and_decode(read_original() or b"")).has_legacy_encoding:
        with suppress(UnicodeDecodeError):
            return FileContent(data.decode(original.encoding or ""), original.encoding, content.media_type)
    return content


def _detect_and_decode(data: bytes) -> FileContent:
    result = chardet.detect(
        data,
        max_bytes=len(data) + 1,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        exclude_encodings=_EXCLUDED_ENCODINGS,
        no_match_encoding=None,
        compat_names=False,
    )
    encoding = result["encoding"]
    # chardet accepts data that ends inside a character.
    return FileContent(data.decode(encoding, "replace") if encoding else None, encoding, result["mime_type"] or "")


def normalize_line_endings(text: str) -> str:
    """Return `text` with LF line endings. As in Git, a lone CR does not end a line, unless `text` has no LF."""
    return text.replace("\r\n" if "\n" in text else "\r", "\n")
