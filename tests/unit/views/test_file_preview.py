"""Tests that previews and diffs of files show the text that an escape sequence would hide."""

import json

import pytest

from gitflow_zoo.views.markdown.file_preview import render_file_diff, render_file_preview

TEXT = "first \x1b]; hidden \x07 last"


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("run.sh", TEXT),
        ("page.md", TEXT),
        ("a.json", json.dumps([TEXT])),
        ("b.json", json.dumps({TEXT: 1})),
    ],
)
def test_preview_shows_text_inside_escape_sequence(path, text):
    preview = render_file_preview(path, text.encode(), None)
    assert "hidden" in preview
    assert "U+001B" in preview


@pytest.mark.parametrize("path", ["run.sh", "page.md"])
def test_diff_shows_text_inside_escape_sequence(path):
    assert "hidden" in render_file_diff(path, b"first last", TEXT.encode(), None)


def test_preview_keeps_joiners_of_ordinary_text():
    text = "می\u200cخواهم 👩\u200d💻"
    assert text in render_file_preview("page.md", text.encode(), None)
