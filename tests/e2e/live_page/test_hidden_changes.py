"""Tests that the live page hides no part of the changes under review."""

from playwright.sync_api import expect

from tests.support.gated_specs import DELETION_SPEC, LETTER_SPEC

GATE_BRANCH = "zoo/r1/gate/write"
ORDINARY_TEXT = "שלום\u200f (1) می\u200cخواهم 👩\u200d💻 ❤\ufe0f"


def test_deletion_from_reviewed_round_is_in_full_diff_and_artifact(project, page, start_server, save_screenshots):
    project.commit_files({"old.txt": "obsolete\n"})
    project.run_spec(DELETION_SPEC)
    project.send_command("reject", text="Again.")
    page.goto(f"{start_server().url}#r1")
    expect(page.locator("#stops .removed")).to_have_text(["-round 1"])
    page.click("summary:has-text('All changes')")
    expect(page.locator("#stops .removed")).to_have_text(["-round 1", "-obsolete"])
    page.click("#artifacts summary")
    expect(page.locator("#artifacts .paths")).to_have_text("old.txt")
    save_screenshots("full-diff")


def test_truncated_diff_lists_the_omitted_paths(project, page, start_server):
    project.run_spec(LETTER_SPEC)
    files = {"a.txt": "shown\n", "b.txt": ("x" * 999 + "\n") * 250, "z ü.sh": "true\n"}
    project.commit_files(files, branch=GATE_BRANCH)
    page.goto(f"{start_server().url}#r1")
    expect(page.locator("#stops .paths")).to_have_text("b.txt z ü.sh")


def test_invisible_characters_are_marked_except_in_ordinary_text(project, page, start_server, save_screenshots):
    project.run_spec(LETTER_SPEC)
    text = f"a\u202eb\u200bc\rd\u200de\u200ff\r\n{ORDINARY_TEXT}\n"
    project.commit_files({"letter.txt": text}, branch=GATE_BRANCH)
    page.goto(f"{start_server().url}#r1")
    page.click("#artifacts summary")
    for block in page.locator("#stops .diff"), page.locator("#artifacts pre"):
        expect(block.locator(".code-point")).to_have_text(["U+202E", "U+200B", "U+000D", "U+200D", "U+200F"])
        assert ORDINARY_TEXT in block.text_content()
    save_screenshots("invisible-characters")


def test_guessed_encoding_and_markdown_rendering_are_labelled(project, page, start_server, save_screenshots):
    project.run_spec(DELETION_SPEC)
    files = {"a.md": "[unused]: https://example.invalid/\n\nText\n", "b.txt": "Größe, café\n".encode("cp1252")}
    project.commit_files(files, branch=GATE_BRANCH)
    page.goto(f"{start_server().url}#r1")
    expect(page.locator("#stops .diff .notice")).to_contain_text('"b.txt" is decoded with the guessed encoding')
    page.click("#artifacts summary")
    expect(page.locator(".file", has_text="b.txt")).to_contain_text("decoded with the guessed encoding")
    markdown_file = page.locator(".file", has_text="a.md")
    expect(markdown_file).to_contain_text("Rendered Markdown")
    markdown_file.locator("summary").click()
    expect(markdown_file.locator("pre")).to_contain_text("[unused]")
    save_screenshots("labels")
