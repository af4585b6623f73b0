"""Tests that the documentation's examples run as written, and that the paths it refers to exist."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fakes.messages_api import FakeMessagesAPI, make_model_response, make_write_call

REPOSITORY_ROOT = Path(__file__).parents[3]
DOCUMENTATION_PAGES = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")])
MODULE_PATH_PATTERN = (
    r"`((?:agents|automation|chat|cli|core|engine|execution|forge|git|scaffold|server|spec|storage|views|workspace)"
    r"/[\w/]+\.py)`"
)


def read_code_blocks(page):
    """Return the language and text of each fenced code block in `page`."""
    return re.findall(r"^```(\w+)\n(.*?)^```$", (REPOSITORY_ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def list_heading_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_tutorial_runs_end_to_end(project):
    script = ""
    for language, text in read_code_blocks("docs/tutorial.md"):
        path = text.partition("\n")[0].removeprefix("# ")
        script += text if language == "sh" else f"cat > {path} <<'END'\n{text}END\n"
    result = subprocess.run(
        ["bash", "-ec", script], cwd=project.home, env=project.build_environ(), capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "+Friday: cake" in result.stdout and "One of them is soup." in result.stdout


def test_readme_quick_start_delivers_release_notes(project):
    script = next(text for _, text in read_code_blocks("README.md") if text.startswith("zoo init"))
    result = subprocess.run(
        ["bash", "-ec", script], cwd=project.root, env=project.build_environ(), capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert (project.root / "RELEASE_NOTES.md").read_text().startswith("# First release")


def test_readme_workflow_runs(project):
    spec = next(text for language, text in read_code_blocks("README.md") if language == "yaml")
    project.write_spec(spec, "post")
    with FakeMessagesAPI([make_model_response(make_write_call("post", "Two words\n"))]) as fake_model:
        project.environ |= fake_model.environ
        project.run_spec(params={"topic": "tides"}, name="post")
    assert project.send_command("approve").status == "completed"
    assert project.read_file("posts/r1.md") == "Two words\n"


def test_api_example_runs(project):
    shutil.copytree(REPOSITORY_ROOT / "specs", project.root / "specs")
    command = [sys.executable, "-c", read_code_blocks("docs/api.md")[0][1]]
    result = subprocess.run(command, cwd=project.root, env=project.build_environ(), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "waits for a decision" in result.stdout


@pytest.mark.parametrize("page", DOCUMENTATION_PAGES, ids=lambda page: page.name)
def test_paths_referenced_by_page_exist(page):
    text = page.read_text()
    link_paths = [page.parent / link for link in re.findall(r"\]\((?!http|#)([^)#]+)", text)]
    module_paths = [REPOSITORY_ROOT / "gitflow_zoo" / path for path in re.findall(MODULE_PATH_PATTERN, text)]
    test_paths = [REPOSITORY_ROOT / path for path in re.findall(r"`((?:tests|benchmarks)/[\w/.]*)`", text)]
    assert [str(path) for path in (*link_paths, *module_paths, *test_paths) if not path.exists()] == []


@pytest.mark.parametrize("page", DOCUMENTATION_PAGES, ids=lambda page: page.name)
def test_anchors_referenced_by_page_exist(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text())
    broken_links = [
        f"{path}#{anchor}"
        for path, anchor in links
        if anchor not in list_heading_anchors(page.parent / (path or page.name))
    ]
    assert broken_links == []
