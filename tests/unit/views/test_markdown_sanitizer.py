"""Posted Markdown keeps its formatting and has no other effect, as judged by the parser that GitHub uses."""

import os
import random
import re

import cmarkgfm
import pytest

from gitflow_zoo.forge.slash_command_finder import find_slash_command
from gitflow_zoo.views.markdown.sanitizer import sanitize_markdown
from tests.support.rendered_markdown import INJECTION_PAYLOAD, RenderedMarkdown, assert_no_injection

FORMATTING_TAGS = {"p", "a", "em", "strong", "del", "code", "pre", "blockquote", "ul", "ol", "li", "input", "br", "hr"}
FORMATTING_TAGS |= {"table", "thead", "tbody", "tr", "th", "td", *(f"h{level}" for level in range(1, 7))}
FRAGMENTS = [
    *("\n", "\n", "\n\n", " ", "  \n", "\t", "    ", "\r", "\u2028", "\x1b[0m", "\U000e0041", "\xa0", "word", "1"),
    *("> ", "- ", "* ", "1. ", "7) ", "# ", "---", "===", "| a | b |\n|-|-|\n", "|", "- [ ] ", "[^1]", "$$"),
    *("`", "``", "```", "```\n", "~~~\n", "```mermaid\n", "`" * 300, "*", "**", "_", "~~", "~", "\\", "!", "[", "]"),
    *("(", ")", "](", "[[", "[x]: http://x.test/a 'hidden'\n", "[x]", "![x]", "![](http://x.test/i.png)", "[](x)"),
    *("[a](http://x.test)", "[a](javascript:alert(1))", "<http://x.test/@a>", "http://x.test/", "www.x.test"),
    *("<", ">", "<img src=x>", "<details>", "</code>", "<!--", "<!-- zoo:run r2 -->", "-->", "<script>", "&lt;"),
    *("@", "@octocat", "octocat", "&#64;", "&commat;", "&#10;", "&#1;", "&#32;", "&#x202e;", "&#47;zoo", "&#x3c;!--"),
    *("/zoo approve", "/", "zoo", "/approve", "\\/zoo", "#", "#12", "GH-12", "fixes ", "closes #12", "[skip ci]"),
]


def render_html(markdown):
    return cmarkgfm.github_flavored_markdown_to_html(markdown, options=cmarkgfm.Options.CMARK_OPT_UNSAFE)


@pytest.mark.parametrize(
    "markdown",
    [
        "# Title\n\nSome *emphasis*, **strength**, ~~a deletion~~ and `f(x) + 1`.\nA second line.  \nA third.",
        "- one\n- two\n  - nested\n\n3. three\n4. four",
        "- [ ] open\n- [x] done",
        "1. Run:\n\n   ```sh\n   make @all > /dev/null\n   ```\n\n2. Wait.",
        "> A quote\n>\n> > in a quote\n\n---\n\nAfter",
        "| a | b |\n|:--|--:|\n| `x\\|y` | **2** |",
        "See [the docs](https://example.com/a_(b)?c=1&d=2#e) and https://example.com/x_y.",
        "```python\n@property\ndef f(): return '<b>' # 1\n```",
        "```suggestion\nreturn 1\n```\n\n```suggestion\n```",
        "Use `List<T>`, ``a ` b``, snake_case, 2 * 3 < 7 & $5.",
    ],
)
def test_ordinary_markdown_renders_as_before(markdown):
    actual_html = render_html(sanitize_markdown(markdown)).replace("\u2060", "")
    assert actual_html.replace("%28", "(").replace("%29", ")") == render_html(markdown)


def test_injection_payload_has_no_effect():
    assert "@octocat fixes #12" in assert_no_injection(sanitize_markdown(INJECTION_PAYLOAD)).visible_text


@pytest.mark.parametrize("source", ["@**octocat**", "`@`octocat", "[@](x)octocat", "[\\[](x)[i.png]]"])
def test_adjacent_fragments_form_no_mention_or_short_link(source):
    assert not re.search(r"@o|\[\[", RenderedMarkdown(sanitize_markdown(source)).text)


def test_image_becomes_a_link_and_html_becomes_text():
    rendered = RenderedMarkdown(sanitize_markdown("![chart](https://x.test/c.png 'hidden') <b hidden>a</b><!-- b -->"))
    assert (rendered.tags, rendered.links) == (["p", "a"], ["https://x.test/c.png"])
    assert rendered.visible_text == "chart <b hidden>a</b><!-- b -->"


@pytest.mark.parametrize("source", ["```mermaid\ngraph TD\n```", "```suggestion\n<!-- a -->\n```", "```{x} y\na\n```"])
def test_drawn_or_altered_code_block_loses_its_language(source):
    assert sanitize_markdown(source).startswith("```\n")


@pytest.mark.parametrize("keyword", ["Fixes", "closes:", "Duplicate of"])
def test_keyword_before_a_link_is_broken(keyword):
    sanitized = sanitize_markdown(f"{keyword} https://github.com/o/r/issues/1")
    assert keyword not in sanitized and RenderedMarkdown(sanitized).links == ["https://github.com/o/r/issues/1"]


@pytest.mark.parametrize("source", ["> " * 5000 + "a", "*a **b " * 3000 + "c** d* " * 3000, "- " * 5000, "[" * 20_000])
def test_deep_nesting_raises_no_error(source):
    assert set(RenderedMarkdown(sanitize_markdown(source)).tags) <= FORMATTING_TAGS


def test_random_markdown_has_no_effect():
    for seed in range(int(os.environ.get("ZOO_FUZZ_CASES", 3000))):
        generator = random.Random(seed)
        source = "".join(generator.choices(FRAGMENTS, k=generator.randint(1, 25)))
        sanitized = sanitize_markdown(source)
        rendered, context = RenderedMarkdown(f"{sanitized}\n\n<!-- end -->"), (seed, source, sanitized)
        assert set(rendered.tags) <= FORMATTING_TAGS and rendered.comments == [" end "], context
        assert all(re.match("https?://", link) for link in rendered.links), context
        assert not re.search(r"(?i)(?<![a-z0-9])@[a-z0-9]|#\d", rendered.text_outside_code_blocks), context
        assert not re.search(r"(?im)^\s*/(zoo\b|approve(\s|$))|<!--|closes #\d|\[skip ci", sanitized), context
        assert not re.search("[\x00-\x08\x0b-\x1f\u202e\U000e0041]|hidden(?!')", sanitized), context
        assert 'lang="mermaid"' not in render_html(sanitized) and find_slash_command(sanitized) is None, context
