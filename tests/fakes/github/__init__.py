"""A fake GitHub with one repository, served on loopback and backed by a real bare repository.

    with FakeGitHub(tmp_path / "github") as github:
        project.run_git("remote", "add", "origin", github.git_url)  # smart HTTP; `github.path` needs no token
        environ = github.build_environ()                # as the Actions bot; pass a login to act as that user
        ...
        pull = github.get_pull("zoo/r1/gate/draft")     # the newest pull request from that branch
        github.alice.request_changes(pull, "Shorter.", [{"path": "draft.md", "line": 2, "body": "Cut this."}])
        github.alice.merge(pull, "squash")

`alice` has admin permission, `bob` and `carol` write permission, and `mallory` read permission. `add_user` adds
more users. `users.py` defines user actions; `fake_github.py` defines state inspection and fault injection.
The `fake_github` fixture provides an instance, and `tests.support.hosted_project.HostedProject` uses one as `origin`.
"""

from tests.fakes.github import git_data
from tests.fakes.github.app import APP_LOGIN, install_app
from tests.fakes.github.fake_github import FakeGitHub
from tests.fakes.github.merge_rules import BranchProtection
from tests.fakes.github.models import ACTIONS_BOT_LOGIN, FakeGitHubError

__all__ = [
    "ACTIONS_BOT_LOGIN",
    "APP_LOGIN",
    "BranchProtection",
    "FakeGitHub",
    "FakeGitHubError",
    "git_data",
    "install_app",
]
