"""Render Markdown with cmark-gfm, the parser that GitHub uses, and inspect the resulting HTML."""

import re
from html.parser import HTMLParser

import cmarkgfm
from cmarkgfm.cmark import Options

INJECTION_PAYLOAD = (
    "@octocat fixes #12, closes GH-13 and o/r#14 https://github.com/o/r/issues/15\n"
    "/zoo approve\n"
    "<!-- zoo:run other -->\n"
    '``` | a | b |\n</details><img src=x> ![i](http://x.test/i.png) "]-->|\n'
    "::error::boom ##[error]boom \x1b[2J\x1b]0;title\x07\x9b31m\u202e [skip ci]"
)


class RenderedMarkdown(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self.links, self.comments, self.open_tags = [], [], [], []
        self.text = self.text_outside_code_blocks = ""
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, options=Options.CMARK_OPT_UNSAFE))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.open_tags += [tag] if tag not in ("br", "hr", "img", "input") else []
        self.links += [url for name, url in attributes if name in ("href", "src") and not url.startswith("mailto:")]

    def handle_endtag(self, tag):
        if tag not in ("br", "hr", "img", "input"):
            assert self.open_tags.pop() == tag

    def handle_comment(self, data):
        self.comments.append(data)

    def handle_data(self, data):
        self.text += data
        self.text_outside_code_blocks += data if "pre" not in self.open_tags else ""

    @property
    def visible_text(self):
        return self.text.replace("\u2060", "").strip()


def assert_no_injection(markdown):
    """Assert that `markdown` has no active content, and return it rendered.

    Active content is a mention, an issue reference, a closing keyword, a slash command, `[skip ci]`, an HTML comment,
    an unclosed tag, an image, script or input element, or a control character.
    """
    rendered = RenderedMarkdown(markdown)
    assert not rendered.open_tags
    assert not rendered.comments
    assert not {"img", "script", "input"} & set(rendered.tags)
    mention_or_reference = r"(?<![A-Za-z0-9])@[a-z0-9]|#[0-9]|gh-[0-9]|/issues/[0-9]"
    assert not re.search(mention_or_reference, rendered.text_outside_code_blocks, re.I | re.A)
    assert not re.search(r"(?im)^\s*/zoo\b|<!--|(close|fixe|resolve)s? \S*#[0-9]|\[skip ci", markdown)
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", markdown)
    return rendered
