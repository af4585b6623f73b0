"""Tests complete runs of the chapters example spec."""

import re

import pytest

from tests.support.project import get_task_statuses


def build_script(**point_by_chapter):
    chapters = [
        {"id": name, "title": name.title(), "builds_on": "Nothing", "points": [point]}
        for name, point in point_by_chapter.items()
    ]
    return {"title": "Tides", "style": "Plain", "chapters": chapters}


def extract_chapter_title(prompt):
    return re.search(r'(?:Write the chapter|approved draft of) "(\w+)"', prompt)[1]


def generate_draft(prompt):
    point = re.search(r"in order:\n- (.*)", prompt)[1]
    suffix = " In short." * ("Shorter." in prompt)
    return f"# {extract_chapter_title(prompt)}\n\n{point}.{suffix}\n\n## More\n\n```sh\n# a comment\n```\n"


@pytest.fixture(autouse=True)
def default_artifact_contents(fake_model):
    initial_script = build_script(sun="It pulls a little", moon="It pulls a lot")
    fake_model.set_artifact_contents(
        script=initial_script,
        drafts=generate_draft,
        voice_overs=lambda prompt: f"{extract_chapter_title(prompt)} speaks. " * 75,
    )


def list_requested_titles(model, artifact):
    return sorted(map(extract_chapter_title, model.get_prompts(artifact)))


def test_approved_chapters_get_voice_overs_and_are_assembled_in_script_order(project, fake_model):
    state = project.run_spec(name="chapters", params={"topic": "Tides"})
    assert (get_task_statuses(state)["draft/moon"], fake_model.get_prompts("voice_overs")) == ("waiting", [])
    project.commit_files(
        {"chapters/r1/drafts/moon.md": "\ufeff# Our Moon\r\n\r\nBy hand.\r\n"}, branch="zoo/r1/gate/draft"
    )
    project.send_command("approve")
    voice_over_prompts = fake_model.get_prompts("voice_overs")
    assert [extract_chapter_title(prompt) for prompt in voice_over_prompts if "By hand." in prompt] == ["Moon"]
    assert project.send_command("approve").status == "completed"
    assert project.read_file("chapters/r1/book.md") == (
        "# Tides\n\n1. Sun\n2. Our Moon\n\n## 1. Sun\n\nIt pulls a little.\n\n### More\n\n```sh\n# a comment\n```\n\n"
        "## 2. Our Moon\n\nBy hand.\n"
    )
    narration = project.read_file("chapters/r1/narration.md")
    assert "About 2:00" in narration
    assert "## 2. Our Moon (1:00)\n\nMoon speaks." in narration
    assert len(fake_model.requests) == 5


def test_rejection_at_final_gate_reruns_script_and_only_changed_chapters(project, fake_model):
    fake_model.set_artifact_contents(script=build_script(sun="Little", moon="Much", wind="Not at all"))
    project.run_spec(name="chapters", params={"topic": "Tides"})
    project.send_command("approve")
    fake_model.set_artifact_contents(script=build_script(moon="Most", sun="Little"))
    state = project.send_command("reject", text="Lead with the Moon, and drop the wind.")
    assert "drop the wind" in fake_model.get_prompts("script")[1]
    assert (get_task_statuses(state)["draft/moon"], get_task_statuses(state)["draft/sun"]) == ("waiting", "done")
    project.send_command("approve", "draft")
    assert project.send_command("approve").status == "completed"
    draft_titles = list_requested_titles(fake_model, "drafts")
    assert draft_titles == list_requested_titles(fake_model, "voice_overs") == ["Moon", "Moon", "Sun", "Wind"]
    assert project.read_file("chapters/r1/book.md").startswith("# Tides\n\n1. Moon\n2. Sun\n\n## 1. Moon\n\nMost.")
    assert project.read_file("chapters/r1/drafts/wind.md") is None
    assert project.read_file("chapters/r1/voice-over/wind.txt") is None
    assert project.verify_run() == []


def test_github_line_comment_reruns_only_its_chapter(project, fake_model, fake_github):
    project.run_spec(name="chapters", params={"topic": "Tides"}, github=True)
    [pull] = fake_github.pulls
    fake_github.alice.request_changes(pull, "", [{"path": "chapters/r1/drafts/moon.md", "line": 3, "body": "Shorter."}])
    project.sync_run()
    assert list_requested_titles(fake_model, "drafts") == ["Moon", "Moon", "Sun"]
    assert fake_github.pulls == [pull]
    fake_github.alice.merge(pull, "squash")
    project.sync_run()

    assemble_pull = fake_github.get_pull("zoo/r1/gate/assemble")
    fake_model.set_artifact_contents(script=build_script(sun="It pulls half as much", moon="It pulls a lot"))
    fake_github.alice.request_changes(assemble_pull, "How much does the Sun pull?")
    project.sync_run()
    assert list_requested_titles(fake_model, "drafts") == ["Moon", "Moon", "Sun", "Sun"]
    fake_github.alice.merge(fake_github.pulls[-1])
    project.sync_run()
    fake_github.alice.merge([pull for pull in fake_github.pulls if pull.state == "open"].pop())
    assert project.sync_run().status == "completed"
    book = fake_github.read_file(fake_github.pulls[-1].branch, "chapters/r1/book.md")
    assert "half as much" in book
    assert "It pulls a lot. In short." in book


def test_rejection_by_task_id_reruns_one_chapter_and_denial_prevents_voice_overs(project, fake_model):
    project.run_spec(name="chapters", params={"topic": "Tides"})
    project.send_command("reject", "draft/sun", "Shorter.")
    assert list_requested_titles(fake_model, "drafts") == ["Moon", "Sun", "Sun"]
    assert project.send_command("deny").status == "failed"
    assert fake_model.get_prompts("voice_overs") == []
