"""Tests the escaping of untrusted text for Markdown, titles, terminals and GitHub Actions logs."""

import json
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gitflow_zoo.views import escaping
from gitflow_zoo.views.markdown.elements import format_markdown_table
from tests.support.rendered_markdown import INJECTION_PAYLOAD, RenderedMarkdown, assert_no_injection

SYNTAX_FRAGMENTS = [
    *"\\`*_{}[]()<>#+-.!|~$&@:=\"' \n\r\t\x1b\x00\x85\u2028aé日1",
    *("```", "~~~", "    ", "\n\n", "---", "1. ", "&amp;", "&#64;a", "<!--", "-->", "</code>", "[^1]", "- [ ] "),
    *("/zoo cancel", "/ZOO", "fixes #1", "GH-2", "@a", "www.a.test", "http://a.test", "ftp://a.test", "a_b", "::"),
]
syntax_texts = st.lists(st.sampled_from(SYNTAX_FRAGMENTS), max_size=10).map("".join)
property_settings = settings(max_examples=120, derandomize=True, database=None, deadline=None)


@property_settings
@given(syntax_texts)
@example(INJECTION_PAYLOAD)
def test_escaped_text_renders_literally_in_paragraph_table_cell_and_code_span(text):
    escaped_text, code = escaping.escape_markdown(text), escaping.format_code_span(text)
    for markdown, allowed_tags in ((escaped_text, {"p"}), (code, {"p", "code"})):
        rendered = assert_no_injection(markdown)
        assert rendered.visible_text == escaping.sanitize_line(text)
        assert set(rendered.tags) <= allowed_tags | {"a"}
        assert not rendered.links
    table = assert_no_injection(format_markdown_table(["a", "b", "c"], [[f"x {escaped_text}", code, "end"]]))
    assert table.visible_text.split("\n")[-1] == "end"
    assert table.tags.count("td") == 3


@property_settings
@given(syntax_texts)
@example(INJECTION_PAYLOAD)
@example("\\<!--/zoo cancel")
def test_text_cannot_escape_block_quote_or_code_fence(text):
    rendered_quote = assert_no_injection(escaping.format_block_quote(text) + "\n\n# after")
    assert rendered_quote.visible_text.split() == [*escaping.sanitize_text(text).split(), "after"]
    assert set(rendered_quote.tags) <= {"blockquote", "p", "br", "h1", "a"}
    assert rendered_quote.tags.count("blockquote") == rendered_quote.tags.count("h1") == 1
    rendered_fence = assert_no_injection(escaping.format_code_block(text) + "\n\n# after")
    assert rendered_fence.tags == ["pre", "code", "h1"]
    assert rendered_fence.visible_text.split() == [*escaping.sanitize_text(text).split(), "after"]


@property_settings
@given(syntax_texts)
@example(INJECTION_PAYLOAD)
def test_escaped_text_and_json_contain_no_workflow_command(text):
    for output in (
        escaping.escape_workflow_commands(escaping.sanitize_text(text)),
        escaping.escape_json_output(json.dumps(text, ensure_ascii=False)),
    ):
        assert "##[" not in output
        assert not any(line.strip().startswith("::") for line in output.splitlines())
        assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", output)
    assert json.loads(escaping.escape_json_output(json.dumps(text, ensure_ascii=False))) == text


def test_assert_no_injection_rejects_unescaped_text():
    for line in ("@octocat", "see #12", "/zoo approve", "<!-- zoo -->", "![i](x)", "\x1b[2J", "```\nfixes #1\n```"):
        with pytest.raises(AssertionError):
            assert_no_injection(line)


@pytest.mark.parametrize("text", ["ann@example.test", "snake_case", "try /zoo sync", "日本語 é", "C# 1.5, (a) - b"])
def test_ordinary_text_is_unchanged(text):
    assert escaping.escape_markdown(text) == text


def test_block_quote_preserves_lines_paragraphs_and_indentation():
    rendered = RenderedMarkdown(escaping.format_block_quote("one\r\n  two\n\n\nthree"))
    assert rendered.tags == ["blockquote", "p", "br", "p"]
    assert "\xa0\xa0two" in rendered.text


def test_code_block_preserves_code_verbatim():
    code = "@cache\ndef f():  # 1\n    return 'https://a.test/#2'"
    assert code in escaping.format_code_block(code)


def test_title_cannot_close_issue_or_skip_workflows():
    title = escaping.escape_title("Fixes #1 for @ann\n[skip ci]" + "x" * 500)
    assert not re.search(r"#1|@ann|\[skip|\n", title)
    assert len(title) == 120


def test_ansi_escape_sequences_are_removed():
    text = "\x1b[1;31mred\x1b[0m \x1b]8;;http://a.test\x1b\\link\rover\tx"
    assert escaping.sanitize_text(text) == "red link\nover\tx"


def test_workflow_command_is_encoded_on_one_line():
    command = escaping.format_workflow_command("error", "50%\n::stop", file="a,b:c.yml", line=3)
    assert command == "::error file=a%2Cb%3Ac.yml,line=3::50%25%0A::stop"


def test_gitea_reference_cannot_link_or_close_issue():
    assert "!5" not in escaping.escape_markdown("See !5.")
    assert "fixes" not in escaping.format_code_block("fixes !5")
    assert escaping.escape_markdown("Go!5 more") == "Go!5 more"
