"""The write tools keep an existing file's format, and a failed edit explains itself."""

import codecs
from types import SimpleNamespace

import pytest
import yaml

from gitflow_zoo.spec.model import Artifact
from tests.support.tool_driver import ToolDriver

GERMAN_CSV = "Name;Preis\nMüller;12 €\nGröße;3\n"
CHINESE_CSV = "姓名,城市\n张三,北京\n李四,上海;3\n"
JAPANESE_CSV = "名前,都市\n田中,東京\nこんにちは,C:\\表;3\n"
ENCODED_SAMPLES = [
    (GERMAN_CSV, "cp1252", b""),
    (GERMAN_CSV, "utf-8", codecs.BOM_UTF8),
    (GERMAN_CSV, "utf-16-le", b""),
    (CHINESE_CSV, "gbk", b""),
    (CHINESE_CSV + "😀\n", "utf-16-be", codecs.BOM_UTF16_BE),
    (CHINESE_CSV, "utf-32-le", codecs.BOM_UTF32_LE),
    (JAPANESE_CSV, "shift_jis", b""),
]
TSCONFIG = '// Header\n{\n\t// Options\n\t"strict": true, // Why\n\t"lib": ["a", "b"],\n}'
SOURCE = "import os\n\ndef total(items):\n\treturn sum(item.price for item in items)\n\nprint(total([]))\n"


@pytest.mark.parametrize(("text", "encoding", "bom"), ENCODED_SAMPLES, ids=[sample[1] for sample in ENCODED_SAMPLES])
@pytest.mark.parametrize("tool_name", ["write_a", "create_file", "edit_file"])
def test_write_keeps_encoding_and_line_endings(job_factory, tool_name, text, encoding, bom):
    def encode_text(text):
        return bom + text.replace("\n", "\r\n").encode(encoding)

    driver = ToolDriver(job_factory, {"a.csv": encode_text(text)}, outputs={"a": "a.csv", "out": "out/"})
    new = ";4\n" + text.split("\n")[1]
    arguments = {
        "write_a": {"content": text.replace(";3", new)},
        "create_file": {"path": "a.csv", "content": text.replace(";3", new)},
        "edit_file": {"path": "a.csv", "old": ";3", "new": new},
    }
    assert f"2\t{text.split('\n')[1]}\n" in driver.get_text("read_file", path="a.csv")
    driver.get_text(tool_name, **arguments[tool_name])
    assert driver.read_bytes("a.csv") == encode_text(text.replace(";3", new))


def test_cleared_output_gets_format_of_base_unless_agent_deleted_it(job_factory):
    base_files = {"a.md": b"\xef\xbb\xbfold\r\n", "out/b.md": b"old\r\n"}
    driver = ToolDriver(
        job_factory, outputs={"a": "a.md", "out": "out/"}, repository=SimpleNamespace(read_file=base_files.get)
    )
    driver.get_text("write_a", content="new\n")
    driver.get_text("create_file", path="./out/b.md", content="new\n")
    assert (driver.read_bytes("a.md"), driver.read_bytes("out/b.md")) == (b"\xef\xbb\xbfnew\r\n", b"new\r\n")
    driver.get_text("delete_file", path="out/b.md")
    driver.get_text("create_file", path="out/b.md", content="new\n")
    assert driver.read_bytes("out/b.md") == b"new\n"


@pytest.mark.parametrize(
    ("text", "encoding", "character"),
    [(GERMAN_CSV, "cp1252", "→"), (CHINESE_CSV, "gbk", "😀"), (JAPANESE_CSV, "cp932", "¢")],
)
def test_unrepresentable_character_is_error(job_factory, text, encoding, character):
    driver = ToolDriver(job_factory, {"a.csv": text.encode(encoding)}, outputs={"a": "a.csv"})
    expected_message = f"a.csv is encoded as {encoding}, which cannot represent '{character}'"
    assert expected_message in driver.get_error("write_a", content=text + character)
    assert expected_message in driver.get_error("edit_file", path="a.csv", old=";3", new=character)
    assert driver.read_bytes("a.csv") == text.encode(encoding)


@pytest.mark.parametrize(
    ("existing_text", "content", "expected_text"),
    [
        ('{\r\n\t"a": 1\r\n}', {"a": 1, "b": [2]}, '{\r\n\t"a": 1,\r\n\t"b": [\r\n\t\t2\r\n\t]\r\n}'),
        ('{\n    "a": [1.0, "\\u00e9"],\n    "b": 1\n}\n', {"a": [1, "é"]}, '{\n    "a": [1.0, "\\u00e9"]\n}\n'),
        ('{\n\t"a": 1\n}\n', '{"a": true}', '{\n\t"a": true\n}\n'),
        ("{}", {"a": 1}, '{\n  "a": 1\n}'),
        ("not JSON\n", [1], "[\n  1\n]\n"),
        (TSCONFIG, {"strict": False, "lib": ["a", "b"]}, TSCONFIG.replace("true", "false")),
        (TSCONFIG, TSCONFIG.replace("\t", "  ").replace("Why", "New") + "\n", TSCONFIG.replace("Why", "New")),
        (TSCONFIG, '{\n  "strict": true\n}', '{\n\t"strict": true\n}'),
    ],
)
@pytest.mark.parametrize("schema", [None, {"type": ["object", "array"]}])
def test_json_keeps_layout_and_comments(job_factory, schema, existing_text, content, expected_text):
    outputs = {"a": Artifact(paths=("a.json",), schema=schema)}
    driver = ToolDriver(job_factory, {"a.json": existing_text}, outputs=outputs)
    driver.get_text("write_a", content=content)
    assert driver.read_bytes("a.json").decode() == expected_text


def test_json_value_replaces_legacy_encoding_with_utf8(job_factory):
    driver = ToolDriver(job_factory, {"a.json": '["Größe", "Müller"]'.encode("cp1252")}, outputs={"a": "a.json"})
    driver.get_text("write_a", content=["Größe"])
    assert driver.read_bytes("a.json") == '["Größe"]'.encode()


@pytest.mark.parametrize("content", ['{\n  "a": {\n    "b": 2\n  }\n}\n', '{"a": {"b": 2}}'])
def test_create_file_keeps_json_indentation(job_factory, content):
    driver = ToolDriver(job_factory, {"p.json": '{\n\t"a": {\n\t\t"b": 1\n\t}\n}'}, outputs={"code": "./"})
    driver.get_text("create_file", path="p.json", content=content)
    assert driver.read_bytes("p.json") == b'{\n\t"a": {\n\t\t"b": 2\n\t}\n}'


def test_yaml_artifact_with_schema_is_written_as_yaml(job_factory):
    driver = ToolDriver(job_factory, outputs={"a": Artifact(paths=("a.yml",), schema={"type": "object"})})
    value = {"z": "é\nb\n", "a": ["no", "1e3", "0o7", 1, None]}
    driver.get_text("write_a", content=value)
    assert driver.read_bytes("a.yml").decode() == "z: |\n  é\n  b\na:\n- 'no'\n- '1e3'\n- '0o7'\n- 1\n- null\n"
    assert yaml.safe_load(driver.read_bytes("a.yml")) == value
    driver.get_text("write_a", content='{"a": 1}')
    assert driver.read_bytes("a.yml") == b"a: 1\n"
    driver.get_text("write_a", content="a: 2  # Why\n")
    assert driver.read_bytes("a.yml") == b"a: 2  # Why\n"


@pytest.mark.parametrize(
    ("old", "expected_advice"),
    [
        ("def total(items):\n    return sum(item.price for item in items)", "Only the white space differs"),
        ("def total(rows):\n\treturn sum(row.price for row in rows)\n", "Copy it exactly"),
        ("3\tdef total(items):\n4\t\treturn sum(item.price for item in items)", "line numbers of read_file"),
    ],
)
def test_failed_edit_shows_nearest_match(job_factory, old, expected_advice):
    driver = ToolDriver(job_factory, {"a.py": SOURCE}, outputs={"a": "a.py"})
    message = driver.get_error("edit_file", path="a.py", old=old, new="x")
    assert expected_advice in message
    assert message.endswith("match is:\n3\tdef total(items):\n4\t\treturn sum(item.price for item in items)")
    assert driver.read_bytes("a.py") == SOURCE.encode()


@pytest.mark.parametrize(
    ("content", "old", "expected_message"),
    [
        (SOURCE, "SELECT * FROM users", "Nothing similar"),
        ("", "a", "Nothing similar"),
        (SOURCE, "total", "2 times, at lines 3, 6."),
        (SOURCE, "", "`old` is empty"),
        (b"\0\1\2a", "a", "is binary"),
    ],
)
def test_failed_edit_names_cause(job_factory, content, old, expected_message):
    driver = ToolDriver(job_factory, {"a.py": content}, outputs={"a": "a.py"})
    assert expected_message in driver.get_error("edit_file", path="a.py", old=old, new="x")
