"""Edits a text file so that its encoding, byte order mark, line endings and unchanged bytes are preserved."""

import codecs
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple, Self
lazy import difflib

from gitflow_zoo.spec.parsing.decoding import ContentError
lazy from gitflow_zoo.core.line_matching import count_common_edge_items
lazy from gitflow_zoo.spec.parsing.file_content import decode_file_content, normalize_line_endings

_CODECS_BY_BOM = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
}


class Replacement(NamedTuple):
    """Replaces `TextFile.text[start:end]` with `text`."""

    start: int
    end: int
    text: str


class TextFile:
    """One version of a text file. `text` has LF line endings and no byte order mark."""

    def __init__(self, data: bytes, decoded_text: str, encoding: str) -> None:
        self._bom = data[: len("".encode(encoding))]
        self._body, self._raw_text, self._encoding = data[len(self._bom) :], decoded_text, encoding
        self.text = normalize_line_endings(decoded_text)

    @classmethod
    def from_bytes(cls, data: bytes, read_original: Callable[[], bytes | None] = bytes) -> Self | None:
        """Return None if `data` is binary. `read_original` is passed to `decode_file_content`."""
        text, encoding, _ = decode_file_content(data, read_original)
        return None if text is None or encoding is None else cls(data, text, encoding)

    @cached_property
    def codec(self) -> str:
        """The codec of inserted text, which adds no byte order mark."""
        if self._bom:
            return _CODECS_BY_BOM[self._bom]
        if self._raw_text.encode() == self._body:  # An ASCII file is extended as UTF-8.
            return "utf-8"
        if self._encoding == "gb18030" and self._body.decode("gbk", "replace") == self._raw_text:
            return "gbk"  # A program that reads GBK rejects the four-byte characters of its superset.
        return self._encoding

    def rewrite_text(self, text: str) -> bytes:
        """Return the file's bytes with `text` as its content. Raise `ContentError` as `apply_replacements` does."""
        text = text.removeprefix("\ufeff").replace("\r\n", "\n")
        if self._encode_text(self.text, self._dominant_line_ending, "replace") == self._body:
            return self.apply_replacements([Replacement(0, len(self.text), text)])
        return self.apply_replacements(compute_replacements(self.text, text))

    def apply_replacements(self, replacements: Iterable[Replacement]) -> bytes:
        """Return the file's bytes with `replacements`, which must be sorted and disjoint, applied.

        New lines get the ending of the line in which their replacement starts. Raise `ContentError` if `codec` cannot
        represent a character.
        """
        chunks, byte_offset, raw_offset = [self._bom], 0, 0
        for start, end, text in replacements:
            self._check_representable(text)
            raw_start, raw_end = (offset + bisect_left(self._crlf_offsets, offset) for offset in (start, end))
            # Unchanged bytes are copied, not encoded again, because cp932 and Big5 have two codes for some characters.
            byte_start = byte_offset + self._count_bytes(raw_offset, raw_start)
            chunks += [self._body[byte_offset:byte_start], self._encode_text(text, self._get_line_ending(raw_start))]
            byte_offset, raw_offset = byte_start + self._count_bytes(raw_start, raw_end), raw_end
        return b"".join([*chunks, self._body[byte_offset:]])

    def _check_representable(self, text: str) -> None:
        # A round trip also detects the characters that a codec silently maps to similar ones.
        if (decoded_text := text.encode(self.codec, "replace").decode(self.codec)) != text:
            character = text[count_common_edge_items(text, decoded_text)[0]]
            raise ContentError(
                f"is encoded as {self.codec}, which cannot represent {character!r} (U+{ord(character):04X})"
            )

    def _encode_text(self, text: str, line_ending: str, errors: str = "strict") -> bytes:
        return text.replace("\n", line_ending).encode(self.codec, errors)

    def _count_bytes(self, raw_start: int, raw_end: int) -> int:
        return len(self._raw_text[raw_start:raw_end].encode(self.codec, "replace"))

    def _get_line_ending(self, raw_offset: int) -> str:
        if (index := self._raw_text.find("\n", raw_offset)) < 0:
            return self._dominant_line_ending
        return "\r\n" if self._raw_text[index - 1 : index] == "\r" else "\n"

    @cached_property
    def _dominant_line_ending(self) -> str:
        counts = Counter(re.findall(r"\r?\n" if "\n" in self._raw_text else "\r", self._raw_text))
        return max(counts, key=counts.__getitem__, default="\n")

    @cached_property
    def _crlf_offsets(self) -> list[int]:
        """The offsets in `text` of the line endings that are CRLF in the file."""
        return [match.start() - index for index, match in enumerate(re.finditer("\r\n", self._raw_text))]


def compute_replacements(old_text: str, new_text: str) -> Iterator[Replacement]:
    """Yield the replacements that turn `old_text` into `new_text`, which touch no line that they have in common."""
    old_lines, new_lines = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old_text, new_text))
    offset = 0
    for operation, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(
        None, old_lines, new_lines
    ).get_opcodes():
        old_block, new_block = old_lines[old_start:old_end], new_lines[new_start:new_end]
        if len(old_block) != len(new_block):
            old_block, new_block = ["".join(old_block)], ["".join(new_block)]
        for old, new in zip(old_block, new_block, strict=True):
            if operation != "equal":
                prefix_length, suffix_length = count_common_edge_items(old, new)
                inserted_text = new[prefix_length : len(new) - suffix_length]
                yield Replacement(offset + prefix_length, offset + len(old) - suffix_length, inserted_text)
            offset += len(old)
