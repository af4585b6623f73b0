"""Detection of a file's encoding."""

import random
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gitflow_zoo.spec.parsing.file_content import decode_file_content


@pytest.mark.parametrize("repeat_count", [1, 300])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("name,city\nRené,Orléans\nZoë,Besançon\n", "cp1252"),
        ("id,nombre\n1,José Muñoz\n2,María\n", "cp1252"),
        ("He said “hello” – it’s fine\n", "cp1252"),
        ("姓名,城市\n张三,北京\n", "gbk"),
        ("名前,都市\n田中,東京\nこんにちは,C:\\~\n", "shift_jis"),
        ("имя,город\nИван,Москва\n", "cp1251"),
        ("imię,miasto\nPaweł,Łódź\n", "cp1250"),
        *(("a é\r\nb c d\n", encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
    ],
)
def test_text_is_decoded(text, encoding, repeat_count):
    assert decode_file_content((text * repeat_count).encode(encoding)).text == text * repeat_count


@pytest.mark.parametrize(
    "text",
    ["", "+ZeVnLIqe-", "~{<:Ky2;S{#,NpJ)l6HK!#~}", "\x1b[31mred\x1b[0m", "GIF89a is a header", '<meta charset="gbk">é'],
)
def test_utf8_that_resembles_another_format_is_utf8(text):
    assert decode_file_content(text.encode()).text == text


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.text(st.characters(exclude_categories=["Cc", "Cs"], exclude_characters="\ufeff") | st.sampled_from("\t\r\n")))
def test_utf8_without_control_characters_is_utf8(text):
    assert decode_file_content(text.encode()).text == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_whole_file_is_examined(encoding):
    text = "x,y\n" * 100_000 + "René,Orléans\n"
    assert decode_file_content(text.encode(encoding)).text == text


@pytest.mark.parametrize(
    "data", [b"\0", b"a\0b", zlib.compress(b"text" * 99), random.Random(1).randbytes(5000)], ids=len
)
def test_binary_data_has_no_text(data):
    assert decode_file_content(data).text is None
