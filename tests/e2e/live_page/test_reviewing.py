"""Tests what the live page shows a reviewer: drafts, rounds, images, questions, transcripts and the delivery."""

import io

from PIL import Image
from playwright.sync_api import expect

from gitflow_zoo import Note
from tests.fakes.messages_api import make_model_response, make_report_call, make_tool_call, make_write_call
from tests.support.agent_specs import build_agent_spec
from tests.support.gated_specs import LETTER_SPEC

MARKDOWN = """# Report

Some *text*, a [link](https://example.invalid/a) and `code`. <script>document.title = 1</script>

| item | count |
| --- | --: |
| one | 1 |

![chart](chart.png) ![tracker](https://example.invalid/pixel.png) [script](javascript:alert(1)) [relative](/stats)

<!-- a hidden remark -->
"""
SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="30" height="20"><script>document.title = 1</script></svg>'


def build_png(size):
    buffer = io.BytesIO()
    Image.effect_noise(size, 60).convert("RGB").save(buffer, "PNG", compress_level=0)
    return buffer.getvalue()


def open_panel(page, key):
    page.click(f"[data-panel='{key}'] > summary")
    return page.locator(f"[data-panel='{key}']")


def test_open_artifact_and_diff_follow_a_commit_to_the_gate_branch(project, page, start_server, save_screenshots):
    project.run_spec(LETTER_SPEC)
    page.goto(f"{start_server().url}#r1")
    artifact = open_panel(page, "artifact letter")
    expect(artifact).to_contain_text("Dear Sir")
    project.commit_files({"letter.txt": "Dear Sir\nAn unseen line\n", "hook.sh": "true\n"}, branch="zoo/r1/gate/write")
    expect(artifact).to_contain_text("An unseen line")
    expect(artifact.locator(".changed")).to_be_visible()
    expect(page.locator("#stops .warning")).to_contain_text("committed to zoo/r1/gate/write")
    expect(page.locator("#stops .added")).to_have_text(["+Dear Sir", "+An unseen line", "+true"])
    save_screenshots("edit")
    project.send_command("approve")
    expect(artifact.locator(".badge")).to_have_text("approved")
    expect(artifact.locator("pre")).to_have_text(project.read_file("letter.txt"))


def test_delivery_state_follows_a_merge_with_git(project, page, start_server):
    project.run_spec(LETTER_SPEC)
    project.send_command("approve")
    page.goto(f"{start_server().url}#r1")
    expect(page.locator("#delivery b")).to_have_text("open")
    expect(page.locator("#stops code").last).to_have_text("git merge zoo/r1/result")
    project.run_git("merge", "-q", "zoo/r1/result")
    expect(page.locator("#delivery b")).to_have_text("merged")


def test_reused_task_links_to_its_source_run(project, page, start_server):
    project.run_spec(LETTER_SPEC + "defaults: {cache: true}")
    project.send_command("approve")
    project.run_spec(run="r2")
    page.goto(f"{start_server().url}#r2")
    expect(page.locator("[data-stage=write] .caption")).to_have_text("done · reused")
    expect(page.locator("#tasks summary")).to_contain_text("reused from r1")
    open_panel(page, "task write").get_by_role("link").click()
    expect(page).to_have_title("r1 · completed · zoo")


def test_denied_draft_is_shown_and_marked(project, page, start_server):
    project.run_spec(LETTER_SPEC)
    project.send_command("deny")
    page.goto(f"{start_server().url}#r1")
    artifact = open_panel(page, "artifact letter")
    expect(artifact.locator("pre")).to_have_text("Dear Sir")
    expect(artifact.locator(".badge")).to_have_text("denied")
    expect(artifact.locator(".warning")).to_have_text("This draft was denied.")


def test_second_round_shows_diff_notes_answers_questions_and_transcripts(
    project, fake_model, page, start_server, save_screenshots
):
    project.environ |= fake_model.environ
    fake_model.script = [
        make_model_response(make_tool_call("ask_user", question="Which <b>tone</b>?", options=["Formal", "Casual"])),
        make_model_response(make_write_call("draft", "Dear Sir,\nThanks.\n", summary="A short letter.")),
        make_model_response(
            make_write_call("draft", "Hi Ann,\nThanks.\n"),
            make_report_call("Warmer.", done=[2], declined={1: "No room."}),
        ),
    ]
    project.run_spec(build_agent_spec())
    page.goto(f"{start_server().url}#r1")
    expect(page.locator("#stops")).to_contain_text("Which <b>tone</b>?")
    expect(page.locator("#stops code")).to_contain_text("zoo answer r1 write")
    project.send_command("answer", text="Formal")
    project.send_command("reject", text="Add a poem.", comments=[Note(path="draft.md", line=1, text="Too formal.")])
    expect(page.locator("#stops .removed")).to_have_text("-Dear Sir,")
    expect(page.locator("#stops .added")).to_have_text("+Hi Ann,")
    expect(page.locator("#stops .note", has_text="Add a poem.")).to_contain_text("declined. No room.")
    expect(page.locator("#stops .note", has_text="Too formal.")).to_contain_text("done. Changed as asked.")
    expect(open_panel(page, "task write").locator(".note", has_text="tone")).to_contain_text("Formal")
    expect(open_panel(page, "transcripts write").locator("pre")).to_contain_text("tool call · report")
    save_screenshots("round-2")


def test_images_and_markdown_are_rendered_safely_beside_other_files(project, page, start_server, save_screenshots):
    files = {"chart.png": build_png((400, 240)), "data.bin": b"\0\1\2", "logo.svg": SVG, "report.md": MARKDOWN}
    project.commit_files({f"source/{name}": content for name, content in files.items()})
    project.run_spec(
        {"artifacts": {"site": "site/"}, "stages": {"copy": {"run": "cp source/* site/", "outputs": ["site"]}}}
    )
    server = start_server()
    page.goto(f"{server.url}#r1")
    artifact = open_panel(page, "artifact site")
    markdown = artifact.locator(".markdown")
    expect(markdown.locator("h1")).to_have_text("Report")
    expect(artifact.locator(".file > img[alt$=png]")).to_have_js_property("naturalWidth", 400)
    expect(artifact.locator(".file > img[alt$=svg]")).to_have_js_property("naturalWidth", 30)
    expect(markdown.locator("img")).to_have_js_property("naturalWidth", 400)
    expect(markdown.locator("a")).to_have_attribute("href", "https://example.invalid/a")
    for text in "<script>document.title = 1</script>", "<!-- a hidden remark -->", "[image: tracker]":
        expect(markdown).to_contain_text(text)
    expect(artifact).to_contain_text("This is a binary file.")
    save_screenshots("files")
    assert page.title() == "r1 · completed · zoo"
    svg_response = server.send_request("/runs/r1/artifacts/site/file?path=site/logo.svg")
    assert svg_response.headers["Content-Disposition"] == "attachment"


def test_command_is_copied_with_its_button(project, page, start_server):
    project.run_spec(LETTER_SPEC)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"{start_server().url}#r1")
    button = page.get_by_label("Copy zoo approve")
    button.click()
    expect(button).to_have_attribute("data-label", "Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "zoo approve r1 write"


def test_long_stage_name_is_shown_whole_inside_its_node(project, page, start_server, save_screenshots):
    name = "Translate the quarterly compliance report for Donaudampfschifffahrtsgesellschaft"
    project.run_spec(
        {"stages": {"long": {"name": name, "run": "true"}, "next": {"run": "true", "depends_on": ["long"]}}}
    )
    page.goto(f"{start_server().url}#r1")
    label = page.locator("[data-stage=long] .name")
    expect(label).to_have_text(name)
    label_box, node_box = label.bounding_box(), page.locator("[data-stage=long] rect").bounding_box()
    assert label_box["width"] < node_box["width"] and label_box["height"] < node_box["height"]
    save_screenshots("long-name")


def test_loop_feedback_is_not_shown_as_an_unanswered_note(project, page, start_server):
    loop = {"max": 3, "until": "artifacts.count | int >= 2"}
    stage = {"run": "echo $ZOO_ROUND > count.txt", "outputs": ["count"], "gate": "review", "loop": loop}
    project.run_spec({"artifacts": {"count": "count.txt"}, "gates": {"review": {}}, "stages": {"write": stage}})
    page.goto(f"{start_server().url}#r1")
    expect(page.locator("#stops .note")).to_contain_text("Loop feedback on round 1")
    expect(page.locator("#stops .note")).not_to_contain_text("not answered", ignore_case=True)
