"""Tests that a workspace has the content of Git LFS files."""

import json
import shutil
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.single_stage import list_changed_files, run_stage

pytestmark = pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
LFS_PATH = "data/a, [1].bin"
ASSERT_CONTENT = f"grep -qx content '{LFS_PATH}'"


@pytest.fixture(autouse=True)
def commit_lfs_file(project):
    project.run_git("lfs", "install", "--local", "--skip-repo")
    project.commit_files({".gitattributes": "*.bin filter=lfs -text\n", LFS_PATH: "content\n", "empty.bin": ""})


def test_lfs_file_has_its_content_and_is_no_change_if_only_touched(project, has_checkout):
    task = run_stage(project, f"{ASSERT_CONTENT}; touch data/* new", checkout=has_checkout)
    assert (task.status, list_changed_files(project)) == ("done", ["new"])


def test_unchanged_lfs_file_may_be_an_output(project):
    assert run_stage(project, ASSERT_CONTENT, LFS_PATH, input_path=LFS_PATH).status == "done"


def test_git_in_a_stage_sees_no_change_and_keeps_the_content(project):
    command = f'test -z "$(git status --porcelain)"; git reset -q --hard; {ASSERT_CONTENT}'
    assert run_stage(project, command).status == "done"


def test_modified_lfs_file_is_an_error_in_an_output(project):
    assert f"{LFS_PATH} is under a Git filter" in run_stage(project, f"echo CONTENT > '{LFS_PATH}'").reason


def test_modified_lfs_file_is_restored_for_the_next_task(project):
    assert run_stage(project, f"echo CONTENT > '{LFS_PATH}'; touch out", "out").dropped_paths == (LFS_PATH,)
    assert run_stage(project, ASSERT_CONTENT, run="r2").status == "done"
    project.commit_files({"other": ""})
    assert run_stage(project, ASSERT_CONTENT, run="r3").status == "done"


def test_missing_content_is_fetched_from_origin(project, has_checkout):
    clone = project.create_clone(source=project.root.as_uri())
    clone.run_git("config", "lfs.fetchexclude", "data")
    task = run_stage(clone, f"{ASSERT_CONTENT}; touch out", "out", input_path="data/", checkout=has_checkout)
    assert task.status == "done", task.reason


class LfsRequestHandler(BaseHTTPRequestHandler):
    """The download half of the Git LFS batch API. It serves one object, to the token `test-token`."""

    def do_POST(self):
        objects = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["objects"]
        if self.headers["Authorization"] != "basic " + b64encode(b"x-access-token:test-token").decode():
            return self.send_error(403)
        actions = {"download": {"href": f"http://{self.headers['Host']}/object"}}
        return self.send_body(json.dumps({"objects": [item | {"actions": actions} for item in objects]}).encode())

    def do_GET(self):
        return self.send_body(b"content\n") if self.path == "/object" else self.send_error(404)

    def send_body(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/vnd.git-lfs+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_fetch_uses_the_engines_token(project):
    shutil.rmtree(project.root / ".git/lfs/objects")
    with ThreadingHTTPServer(("127.0.0.1", 0), LfsRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server_url = f"http://127.0.0.1:{server.server_port}"
        project.run_git("remote", "add", "origin", f"{server_url}/owner/name.git")
        project.environ |= {"GITHUB_SERVER_URL": server_url, "GITHUB_TOKEN": "test-token"}
        task = run_stage(project, ASSERT_CONTENT)
        server.shutdown()
    assert task.status == "done", task.reason


def test_task_is_refused_if_the_content_is_unavailable(project, has_checkout):
    shutil.rmtree(project.root / ".git/lfs/objects")
    task = run_stage(project, 'echo ran >> "$HOME/trace"', checkout=has_checkout)
    assert LFS_PATH in task.reason and "git lfs fetch" in task.reason and project.trace == []


def test_task_without_checkout_needs_only_the_content_of_its_inputs(project):
    shutil.rmtree(project.root / ".git/lfs/objects")
    assert run_stage(project, "touch out", "out", input_path="README.md", checkout=False).status == "done"


def test_lfs_file_in_a_submodule_has_its_content(project):
    parent = project.create_clone("parent")
    parent.run_git("rm", "-rq", "data")
    parent.run_git("config", "--global", "protocol.file.allow", "always")
    parent.run_git("submodule", "add", "-q", project.root.as_uri(), "mod")
    parent.run_git("commit", "-qm", "Add a submodule")
    task = run_stage(parent, f"cd mod; {ASSERT_CONTENT}; git diff --quiet")
    assert task.status == "done", task.reason


def test_template_is_not_rendered_from_pointer(project):
    project.commit_files({"list.txt": f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 5\n"})
    stage = {"run": "true", "when": "'item' in artifacts.list"}
    task = project.run_spec({"artifacts": {"list": "list.txt"}, "stages": {"work": stage}}).tasks["work"]
    assert (task.status, "list.txt is in Git LFS" in task.reason) == ("failed", True)
