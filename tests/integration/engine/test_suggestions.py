"""Tests byte-exact application of suggestions, and detection of changes to the lines that a note quotes."""

import pytest

from gitflow_zoo.core.line_matching import LineIndex, has_quoted_text_changed
from gitflow_zoo.core.values import Note


def apply_suggestion(project, content, start_line, end_line, replacement):
    """Return the resulting file content, and the error if the suggestion was passed to the author instead."""
    (project.home / "draft").write_bytes(content)
    stage = {"run": 'cp "$HOME/draft" a.txt', "outputs": ["a"], "gate": "review"}
    project.run_spec({"artifacts": {"a": "a.txt"}, "gates": {"review": {}}, "stages": {"write": stage}})
    note = Note(text=f"```suggestion\n{replacement}```", path="a.txt", start_line=start_line, line=end_line)
    state = project.send_command("reject", comments=[note])
    with project.open_zoo() as zoo:
        zoo.export("r1", project.home / "out")
    return (project.home / "out/a.txt").read_bytes(), state.tasks["write"].notes[0].suggestion_error


@pytest.mark.parametrize(
    ("content", "start_line", "end_line", "replacement", "expected_content"),
    [
        (b"a\r\nb", 2, 2, "x\ny\n", b"a\r\nx\r\ny"),
        (b"a\r\nb\r\nc", 2, 3, "x\n", b"a\r\nx"),
        (b"a\r\nb", 2, 2, "", b"a"),
        (b"a\r\nb", 1, 1, "x\n", b"x\r\nb"),
        (b"caf\xe9\nb\n", 2, 2, "x\n", b"caf\xe9\nx\n"),
        (b"caf\xe9\nb\n", 1, 1, "thé\n", b"th\xe9\nb\n"),
        ("上\r\nb".encode("utf-16"), 1, 1, "下\né\n", "下\r\né\r\nb".encode("utf-16")),
        (b"\xef\xbb\xbfa\nb\r\nc\n", 2, 2, "x\ny\n", b"\xef\xbb\xbfa\nx\r\ny\r\nc\n"),
    ],
)
def test_suggestion_preserves_line_endings_and_other_bytes(
    project, content, start_line, end_line, replacement, expected_content
):
    assert apply_suggestion(project, content, start_line, end_line, replacement)[0] == expected_content


def test_suggestion_with_character_outside_file_encoding_goes_to_author(project):
    content = "Müller;12 €\nGröße;3\n".encode("cp1252")
    expected_error = "a.txt is encoded as cp1252, which cannot represent '中' (U+4E2D)"
    assert apply_suggestion(project, content, 2, 2, "中\n") == (content, expected_error)


@pytest.mark.parametrize(
    ("old_content", "new_content", "is_changed"),
    [
        (b"a\nTODO\nc\nTODO\n", b"a\nTODO\nc\ndone\n", False),
        (b"a\nTODO\nc\nTODO\n", b"a\ndone\nc\nTODO\n", True),
        (b"a\n\nc\n", b"x\n\ny\n", False),
        (b"a\n\nc\n", b"a\nc\n", True),
        (b"a\ncaf\xe9\nc\n", b"x\ncaf\xe9\ny\n", False),
        (b"a\nb\nc\n", b"new\r\na\r\nb\r\nc\r\n", False),
    ],
)
def test_change_to_quoted_line_is_detected_exactly(old_content, new_content, is_changed):
    note = Note(text="Fix this.", path="a.txt", line=2, quote=old_content.split(b"\n")[1].decode("cp1252"))
    assert has_quoted_text_changed(note, LineIndex(old_content), LineIndex(new_content)) == is_changed
