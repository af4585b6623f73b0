"""The reasons for which the fake GitHub refuses a git push."""

import json
import shlex
import sys
from pathlib import Path

from tests.fakes.github.models import ACTIONS_BOT_LOGIN

HOOK_SCRIPT_PATH = Path(__file__).with_name("pre_receive_hook.py")
SECRET_KIND = "Example Service Token"
SECRET_PATTERN = r"exs_[0-9a-f]{24}"


def make_detectable_secret(number=1):
    """Return a made-up token that `PushRules.block_secrets` detects."""
    return f"exs_{number:024x}"


class PushRules:
    """The checks of the repository's `pre-receive` hook, which is installed with the first rule."""

    def __init__(self, github):
        self._github = github
        self._rules_path = github.path / "push-rules.json"
        self._log_path = github.path / "refused-pushes"

    @property
    def refusal_count(self):
        return len(self._log_path.read_text().splitlines()) if self._log_path.exists() else 0

    def restrict_branches(self, *patterns):
        """Refuse to create or update the branches that match one of the glob `patterns`, as a ruleset does."""
        self._update_rules(restricted_branches=patterns)

    def block_secrets(self, location_format="path", scans_messages=False):
        """Turn on push protection. GitHub locates a secret either by commit and `path`, or by `blob` id.

        GitHub documents no scan of commit messages, so `scans_messages` is stricter than it is known to be.
        """
        self._update_rules(
            secrets={
                "kind": SECRET_KIND,
                "pattern": SECRET_PATTERN,
                "location_format": location_format,
                "scans_messages": scans_messages,
                "unblock_url": f"{self._github.web_url}/security/secret-scanning/unblock-secret/",
            }
        )

    def protect_workflows(self, allows_merging_default_branch=True):
        """Refuse the Actions token a push that creates or updates a workflow file.

        A new branch is compared with the default branch, and an existing one with its previous tip. Reports disagree
        on whether an existing branch may take the default branch's version of a file.
        """
        self._update_rules(
            workflows={
                "login": ACTIONS_BOT_LOGIN,
                "default_branch": self._github.default_branch,
                "allows_merging_default_branch": allows_merging_default_branch,
            }
        )

    def time_out_workflow_check(self, times=1):
        self._update_rules(timeout_until_refusal_count=self.refusal_count + times)

    def limit_file_size(self, max_bytes):
        self._update_rules(max_file_bytes=max_bytes)

    def remove_all(self):
        self._rules_path.write_text("{}")

    def _update_rules(self, **rules):
        previous_rules = json.loads(self._rules_path.read_text()) if self._rules_path.exists() else {}
        self._rules_path.write_text(json.dumps(previous_rules | rules))
        command = [sys.executable, "-I", "-S", "-X", "utf8", HOOK_SCRIPT_PATH, self._rules_path, self._log_path]
        hook_path = self._github.path / "hooks/pre-receive"
        hook_path.write_text(f"#!/bin/sh\nexec {shlex.join(map(str, command))}\n")
        hook_path.chmod(0o755)
