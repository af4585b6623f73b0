"""Edits keep every byte that they do not change."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gitflow_zoo.core.text_file import Replacement, TextFile

LINE_LISTS = st.lists(st.tuples(st.text("aé😀 ", max_size=3), st.sampled_from(["\n", "\r\n"])).map("".join))


@pytest.mark.parametrize(
    ("data", "text", "expected_data"),
    [
        (b"a\r\nb\nc\r\nd\n", "A\nB\nc\nd\n", b"A\r\nB\nc\r\nd\n"),
        (b"a\r\nb\nc\r\n", "a\nc\nd\n", b"a\r\nc\r\nd\r\n"),
        (b"a\rb\r", "a\nc\n", b"a\rc\r"),
        (b"a\nb\n", "a\r\nc\r\n", b"a\nc\n"),
        (b"\xef\xbb\xbfa", "\ufeffb", b"\xef\xbb\xbfb"),
        (b'HTML = """<meta charset="gbk">"""', "é", "é".encode()),
    ],
)
def test_rewrite_keeps_format(data, text, expected_data):
    assert TextFile.from_bytes(data).rewrite_text(text) == expected_data


def test_character_with_two_codes_keeps_its_code():
    prefix = "こんにちは、東京の".encode("cp932") + b"\xfb\xfc\xee\xe0"
    text_file = TextFile.from_bytes(prefix + "橋さん\n".encode("cp932"))
    assert text_file.text == "こんにちは、東京の髙髙橋さん\n"
    assert text_file.rewrite_text("こんにちは、東京の髙髙橋様\n") == prefix + "橋様\n".encode("cp932")


@settings(derandomize=True, database=None, deadline=None)
@given(LINE_LISTS, LINE_LISTS, LINE_LISTS, st.sampled_from(["utf-8-sig", "utf-16", "utf-32"]))
def test_deleting_lines_keeps_other_bytes(head_lines, deleted_lines, tail_lines, encoding):
    head, deleted, tail = map("".join, (head_lines, deleted_lines, tail_lines))
    text_file = TextFile.from_bytes((head + deleted + tail).encode(encoding))
    start, end = (len(text.replace("\r", "")) for text in (head, head + deleted))
    assert text_file.apply_replacements([Replacement(start, end, "")]) == (head + tail).encode(encoding)
    assert TextFile.from_bytes(text_file.rewrite_text(tail + head)).text == (tail + head).replace("\r", "")
