"""A `file` param that Git does not track goes to a remote only with the user's consent."""

import os
import pty
import subprocess
import sys

import pytest

from gitflow_zoo.errors import Refused
from tests.support.project import wait_until

SPEC = {
    "params": {"source": {"type": "file", "default": "README.md"}},
    "artifacts": {"size": "size.txt"},
    "gates": {"review": {}},
    "stages": {"count": {"run": 'wc -c <"$ZOO_PARAM_SOURCE" >size.txt', "outputs": ["size"], "gate": "review"}},
}
PRIVATE_CONTENT = "A private file.\n"


@pytest.fixture
def project(project, fake_github):
    project.commit_files({".gitignore": "ignored.txt\n"})
    project.push_to_github(fake_github, "alice")
    project.write_spec(SPEC)
    project.write_files(dict.fromkeys(["../outside.txt", "untracked.txt", "ignored.txt"], PRIVATE_CONTENT))
    return project


def has_private_blob(project, repository):
    oid = project.run_git("hash-object", "untracked.txt")
    return oid in repository.run_git("cat-file", "--batch-all-objects", "--batch-check")


@pytest.mark.parametrize("path", ["../outside.txt", "untracked.txt", "ignored.txt", "link.txt"])
def test_untracked_file_is_uploaded_only_with_flag(project, fake_github, path):
    (project.root / "link.txt").symlink_to("../outside.txt")
    project.run_git("add", "link.txt")
    arguments, refs_before = ("run", "flow", "--github", "-p", f"source={path}"), project.dump_refs()
    assert "--upload-files" in project.run_cli(*arguments, expected_exit_code=2).stderr
    assert (project.dump_refs(), fake_github.write_requests) == (refs_before, [])
    assert not has_private_blob(project, project)
    project.run_cli(*arguments, "--upload-files")
    assert has_private_blob(project, fake_github.repository)


def test_untracked_default_is_refused(project):
    with pytest.raises(Refused, match=r"ignored\.txt"):
        project.run_spec(SPEC | {"params": {"source": {"type": "file", "default": "ignored.txt"}}}, github=True)


def test_shared_run_refuses_untracked_file(project):
    origin = project.create_clone("shared.git", "--bare")
    origin.run_git("branch", "zoo/hooks.installed", "main")
    project.run_git("remote", "set-url", "origin", str(origin.root))
    with project.open_zoo() as zoo, pytest.raises(Refused, match="--upload-files"):
        zoo.start("flow", {"source": "ignored.txt"}, shared=True)


def test_tracked_file_and_local_run_need_no_flag(project):
    project.write_files({"README.md": "An uncommitted change.\n"})
    assert project.run_spec(github=True).status == "waiting_gate"
    assert project.run_spec(params={"source": "ignored.txt"}, run="r2").status == "waiting_gate"


def test_rerun_needs_flag_only_for_new_file(project, fake_github):
    project.run_spec(github=True)
    arguments = ("rerun", "r1", "count", "-p", "source=untracked.txt")
    assert "--upload-files" in project.run_cli(*arguments, expected_exit_code=2).stderr
    assert not has_private_blob(project, project)
    project.run_cli(*arguments, "--upload-files")
    assert has_private_blob(project, fake_github.repository)
    project.run_cli("rerun", "r1", "count", "--spec", "flow")


@pytest.mark.parametrize(("answer", "expected_exit_code"), [(b"y\n", 0), (b"\n", 2)])
def test_terminal_asks_before_upload(project, fake_github, answer, expected_exit_code):
    command = [sys.executable, "-m", "gitflow_zoo", "run", "flow", "--github", "-p", "source=ignored.txt"]
    master_fd, slave_fd = pty.openpty()
    os.set_blocking(master_fd, False)
    output, streams = bytearray(), dict.fromkeys(["stdin", "stdout", "stderr"], slave_fd)
    with open(master_fd, "r+b", buffering=0) as terminal, open(slave_fd, "rb"):
        process = subprocess.Popen(command, cwd=project.root, env=project.build_environ(), **streams)

        def read_output():
            output.extend(terminal.read() or b"")
            return output

        try:
            wait_until(lambda: b"[y/N]" in read_output() or process.poll() is not None)
            terminal.write(answer)
            wait_until(lambda: read_output() and process.poll() is not None)
        finally:
            process.kill()
    assert (process.wait(), b"ignored.txt" in output) == (expected_exit_code, True)
    assert has_private_blob(project, fake_github.repository) == (expected_exit_code == 0)
