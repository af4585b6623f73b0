"""A run uses the base's version of a script, and says so if the working tree has another."""

import pytest

from gitflow_zoo.engine.listener import Listener

COMMITTED_FILES = {
    ".gitignore": "*.pyc\n",
    "specs/flow/check.py": "print(1)\n",
    "specs/flow/prompt.md": "Write.\n",
    "tools/build.sh": "true\n",
    "tools/my script.sh": "true\n",
    "tools/other.sh": "true\n",
}
SPEC = {
    "artifacts": {"report": "report.txt"},
    "roles": {"author": {"kind": "human"}},
    "stages": {
        "build": {
            "run": "(./tools/build.sh); sh 'tools/my script.sh' --with=tools/new.sh cache.pyc >report.txt",
            "outputs": ["report"],
        },
        "write": {"role": "author", "prompt_file": "flow/prompt.md", "inputs": ["report"], "outputs": ["report"]},
    },
}


def collect_start_notices(project, changes, committed_files=COMMITTED_FILES):
    project.commit_files(committed_files)
    project.write_files(changes)
    project.write_spec(SPEC)
    listener, notices = Listener(), []
    listener.notice = notices.append
    with project.open_zoo(listener=listener) as zoo:
        zoo.start("flow")
    return notices


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("specs/flow/check.py", "print(2)\n"),
        ("specs/flow/check.py", None),
        ("specs/flow/lib/new.py", "print(2)\n"),
        ("tools/build.sh", "false\n"),
        ("tools/my script.sh", "false\n"),
        ("tools/new.sh", "false\n"),
    ],
)
def test_uncommitted_script_is_named_in_notice(project, path, content):
    (notice,) = collect_start_notices(project, {path: content})
    assert path in notice
    assert "Commit" in notice


@pytest.mark.parametrize(
    "path", ["tools/other.sh", "specs/flow/check.pyc", "cache.pyc", "report.txt", "specs/flow/prompt.md"]
)
def test_unrelated_ignored_output_or_pinned_file_gives_no_notice(project, path):
    assert collect_start_notices(project, {path: "Changed.\n"}) == []


def test_support_directory_that_base_lacks_gives_no_notice(project):
    changes = {"specs/flow/check.py": "print(2)\n", "specs/flow/prompt.md": "Write.\n"}
    assert collect_start_notices(project, changes, {"tools/build.sh": "true\n"}) == []


def test_converted_line_endings_give_no_notice(project):
    files = COMMITTED_FILES | {".gitattributes": "*.sh text eol=crlf\n", "tools/build.sh": "true\r\n"}
    assert collect_start_notices(project, {}, files) == []
