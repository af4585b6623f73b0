"""A real Gitea server on loopback. Its time zone is not UTC, and its repositories have Gitea's default settings.

    with GiteaServer() as gitea:
        repository = gitea.create_repository("site")     # acme/site, empty
        project.run_git("remote", "add", "origin", repository.git_url)
        environ = repository.build_environ()             # authenticates as the user `engine`
        ...
        repository.alice.merge(repository.get_pull("zoo/r1/gate/draft"), "squash")

The users and their methods match those of `FakeGitHub`: `alice` and `bob` have push permission, and `mallory` does not.
The web pages at `repository.web_url` are public. `gitea.call_api` calls any endpoint of Gitea's native API.
Webhooks are restricted to loopback addresses.
"""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

import requests

from tests.e2e.gitea_user import PASSWORD, GiteaUser
from tests.support.hosted_project import HostedProject

OWNER_LOGIN = "acme"
DOCUMENTED_SCOPES = ["write:repository", "write:issue", "read:user", "read:organization"]
CONFIG_TEMPLATE = """
WORK_PATH = {work_directory}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = {url}/
LOCAL_ROOT_URL = {url}/
USE_SUB_URL_PATH = true
DISABLE_SSH = {is_ssh_disabled}
START_SSH_SERVER = true
SSH_LISTEN_HOST = 127.0.0.1
SSH_PORT = {ssh_port}
BUILTIN_SSH_SERVER_USER = git
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[api]
MAX_RESPONSE_ITEMS = {max_page_size}
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = {has_actions}
[log]
LEVEL = Warn
"""


def wait_for_gitea(condition, description, timeout_seconds=60):
    """Poll `condition` and return its first truthy result. Gitea processes pushes and merges asynchronously."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s waiting for {description}"
        time.sleep(0.1)
    return result


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        return probe_socket.getsockname()[1]


class GiteaServer:
    def __init__(self, sub_path="", max_page_size=50, has_ssh=False, has_actions=False):
        self.port, self.ssh_port = find_free_port(), find_free_port()
        self.url = f"http://127.0.0.1:{self.port}{sub_path}"
        self.max_page_size, self.is_ssh_disabled = max_page_size, not has_ssh
        self.has_actions = has_actions

    def __enter__(self):
        # Gitea refuses to run as root, and other users cannot access pytest's temporary directories.
        self.work_directory = Path(tempfile.mkdtemp(prefix="zoo-gitea-"))
        self.tokens, self._process = {}, None
        try:
            self._start_server()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._process:
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self.work_directory, ignore_errors=True)

    def _start_server(self):
        executable = shutil.which("gitea")
        assert executable, "gitea is not on PATH. Run: source .ci/programs"
        config_path = self.work_directory / "app.ini"
        config_path.write_text(CONFIG_TEMPLATE.format_map(vars(self)))
        command = [shutil.copy(executable, self.work_directory), "--config", config_path]
        process_options = {
            "cwd": self.work_directory,
            "env": {"PATH": os.environ["PATH"], "HOME": str(self.work_directory), "TZ": "Asia/Kolkata"},
        }
        if os.geteuid() == 0:
            nobody_user = pwd.getpwnam("nobody")
            process_options |= {"user": nobody_user.pw_uid, "group": nobody_user.pw_gid, "extra_groups": []}
            for path in (self.work_directory, config_path):
                os.chown(path, nobody_user.pw_uid, nobody_user.pw_gid)
        with (self.work_directory / "output").open("w") as log_file:
            self._process = subprocess.Popen([*command, "web"], stdout=log_file, stderr=log_file, **process_options)
        wait_for_gitea(self._is_healthy, "Gitea to start")
        create_admin_command = [*command, "admin", "user", "create", "--admin", "--username", OWNER_LOGIN]
        create_admin_command += ["--password", PASSWORD, "--email", f"{OWNER_LOGIN}@example.com"]
        subprocess.run(create_admin_command, check=True, capture_output=True, **process_options)
        for login in (OWNER_LOGIN, "engine", "alice", "bob", "mallory"):
            if login != OWNER_LOGIN:
                account = {"username": login, "password": PASSWORD, "email": f"{login}@example.com"}
                self.call_api("POST", "/admin/users", account | {"must_change_password": False})
            self.tokens[login] = self.create_token(login, DOCUMENTED_SCOPES if login == "engine" else ["all"])

    def create_token(self, login, scopes):
        token_request = {"name": os.urandom(4).hex(), "scopes": scopes}
        tokens_url = f"{self.url}/api/v1/users/{login}/tokens"
        return requests.post(tokens_url, json=token_request, auth=(login, PASSWORD)).json()["sha1"]

    def _is_healthy(self):
        assert self._process.poll() is None, (self.work_directory / "output").read_text()
        try:
            return requests.get(f"{self.url}/api/healthz").ok
        except requests.ConnectionError:
            return False

    def call_api(self, method, path, body=None, *, user=OWNER_LOGIN, token=None, **query):
        """Call Gitea's native API and return the decoded body. Raise `requests.HTTPError` on an error status."""
        headers = {"Authorization": f"token {token or self.tokens[user]}"}
        query = {"limit": 1000, **query}
        response = requests.request(method, f"{self.url}/api/v1{path}", json=body, params=query, headers=headers)
        if not response.ok:
            raise requests.HTTPError(f"{method} {path}: {response.status_code} {response.text}", response=response)
        return response.json() if response.content else None

    def merge_pull_request(self, pull_path, options, **credentials):
        """Merge the pull request at the API path `pull_path`. Retry while Gitea is checking it for conflicts."""

        def try_merge():
            try:
                self.call_api("POST", f"{pull_path}/merge", options, **credentials)
            except requests.HTTPError as error:
                if "try again later" not in error.response.text:
                    raise
                return False
            return True

        wait_for_gitea(try_merge, "the pull request to be mergeable")

    def create_repository(self, name):
        self.call_api("POST", "/user/repos", {"name": name, "default_branch": "main"})
        repository = GiteaRepository(self, f"{OWNER_LOGIN}/{name}")
        for login in ("engine", "alice", "bob"):
            repository.call_api("PUT", f"/collaborators/{login}", {"permission": "write"})
        return repository


class GiteaRepository:
    """A repository on a `GiteaServer`. Issues and pull requests are returned as Gitea's decoded JSON."""

    def __init__(self, gitea, name):
        self.gitea, self.name = gitea, name
        self.web_url = f"{gitea.url}/{name}"
        self.git_url = f"{self.web_url}.git"
        self.alice, self.bob, self.mallory = (GiteaUser(self, login) for login in ("alice", "bob", "mallory"))

    def call_api(self, method, path, body=None, **options):
        return self.gitea.call_api(method, f"/repos/{self.name}{path}", body, **options)

    def build_environ(self, user="engine"):
        return {"GITEA_SERVER_URL": self.gitea.url, "GITEA_TOKEN": self.gitea.tokens[user]}

    def create_project(self, home):
        """Return a project that has pushed its `main` here, and whose runs use the forge `gitea`."""
        project = HostedProject(home, self, origin=self.git_url, engine_login="engine", forge="gitea")
        wait_for_gitea(lambda: self.call_api("GET", "/branches"), "the push of main to be processed")
        return project

    @property
    def pulls(self):
        return sorted(self.call_api("GET", "/pulls", state="all"), key=lambda pull: pull["number"])

    @property
    def issues(self):
        return self.call_api("GET", "/issues", state="all", type="issues")

    def get_pull(self, branch):
        """Return the newest pull request whose head is `branch`."""
        return [pull for pull in self.pulls if pull["head"]["label"] == branch][-1]

    def list_comments(self, issue):
        return self.call_api("GET", f"/issues/{issue['number']}/comments")

    def read_file(self, ref, path):
        response = requests.get(f"{self.web_url}/raw/branch/{ref}/{quote(path)}")
        return response.text if response.ok else None

    def read_files(self, branch):
        """Return the text of every file on `branch`, by path."""
        tree = self.call_api("GET", f"/git/trees/{self.get_branch_tip(branch)}", recursive=True)["tree"]
        return {entry["path"]: self.read_file(branch, entry["path"]) for entry in tree if entry["type"] == "blob"}

    def get_branch_tip(self, branch):
        return self.call_api("GET", f"/branches/{branch}")["commit"]["id"]

    def get_commit_statuses(self, branch):
        """Return the latest state of each status context on the tip of `branch`."""
        statuses = self.call_api("GET", f"/commits/{self.get_branch_tip(branch)}/status")["statuses"]
        return {status["context"]: status["status"] for status in statuses or ()}

    def list_line_comments(self, pull):
        path = f"/pulls/{pull['number']}/reviews"
        reviews = [review for review in self.call_api("GET", path) if review["comments_count"]]
        return [comment for review in reviews for comment in self.call_api("GET", f"{path}/{review['id']}/comments")]

    def wait_for_pull_request_head(self, pull):
        """Wait until the head ref of `pull` points to the tip of its branch, and return that commit ID."""
        head_commit = self.get_branch_tip(pull["head"]["label"])
        path = f"/git/refs/pull/{pull['number']}/head"
        wait_for_gitea(lambda: head_commit in str(self.call_api("GET", path)), "the pull request head to update")
        return head_commit
