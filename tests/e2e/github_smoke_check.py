"""An end-to-end smoke check on a GitHub repository: start, rejection with a line comment, round 2, merge, delivery.

A workflow file is edited before the delivery, to find out whether GitHub then refuses the run's next new branch.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import click
from github import Auth, Github, GithubException

from gitflow_zoo.api import Zoo
from gitflow_zoo.errors import ZooError
from gitflow_zoo.forge.github.connection import find_github_token, resolve_repository_address

SPEC = """\
name: A trial of gitflow-zoo
artifacts:
  draft: "trial/{{ run.id }}/draft.md"
  result: "trial/{{ run.id }}/result.md"
gates:
  review: {}
stages:
  draft:
    outputs: draft
    gate: review
    run: (echo "Round $ZOO_ROUND"; cat "$ZOO_REVIEW_NOTES") > "$ZOO_OUTPUT_DRAFT"
  finish:
    inputs: draft
    outputs: result
    run: tr a-z A-Z < "$ZOO_INPUT_DRAFT" > "$ZOO_OUTPUT_RESULT"
"""
LINE_COMMENT_TEXT = "Mention the rain."
EDITED_WORKFLOW_PATH = ".github/workflows/trial-edit.yml"
EDITED_WORKFLOW = """\
name: {name}
on: workflow_dispatch
permissions: {{}}
jobs:
  idle:
    runs-on: ubuntu-latest
    steps:
      - run: "true"
"""


class GitHubReviewer:
    """A REST client for the actions that a reviewer performs in GitHub's web UI."""

    def __init__(self, address, token):
        self.repository = address.repository
        self.requester = Github(
            base_url=address.api_url,
            auth=Auth.Token(token),
            retry=None,
            seconds_between_requests=None,
            seconds_between_writes=None,
        ).requester

    def call_api(self, method, path, body=None, **query):
        url = f"/repos/{self.repository}/{path}".rstrip("/")
        return self.requester.requestJsonAndCheck(method, url, query, input=body)[1]

    def find_open_pull_request(self, branch):
        owner = self.repository.partition("/")[0]
        return next(iter(self.call_api("GET", "pulls", head=f"{owner}:{branch}")), None)

    def get_head_commit(self, pull):
        return self.call_api("GET", f"pulls/{pull['number']}")["head"]["sha"]

    def submit_review(self, pull, event, path):
        comment = {"path": path, "line": 1, "side": "RIGHT", "body": LINE_COMMENT_TEXT}
        body = {"commit_id": pull["head"]["sha"], "event": event, "body": "Once more.", "comments": [comment]}
        self.call_api("POST", f"pulls/{pull['number']}/reviews", body)

    def merge_pull_request(self, pull):
        return self.call_api("PUT", f"pulls/{pull['number']}/merge", {"merge_method": "merge"})


class GitHubSmokeCheck:
    def __init__(self, address, reviewer, clone_directory, is_local_engine, timeout_seconds):
        self.address = address
        self.reviewer = reviewer
        self.clone_directory = clone_directory
        self.is_local_engine = is_local_engine
        self.timeout_seconds = timeout_seconds
        self.environ = os.environ | {"GITHUB_REPOSITORY": address.repository}
        self.run_id = f"trial-{os.urandom(3).hex()}"

    def prepare_repository(self, source):
        with report_step("Fetch the repository", "The repository name is correct, and the token has read access."):
            branch = self.reviewer.call_api("GET", "")["default_branch"]
            self.run_command("git", "init", "--quiet", "--initial-branch", branch)
            self.run_command("git", "remote", "add", "origin", f"{self.address.web_url}.git")
            if self.run_remote_git("ls-remote", "origin", f"refs/heads/{branch}"):
                self.run_remote_git("fetch", "--quiet", "origin", branch)
                self.run_command("git", "reset", "--quiet", "--hard", f"origin/{branch}")
        (self.clone_directory / "specs").mkdir(exist_ok=True)
        (self.clone_directory / "specs/trial.yml").write_text(SPEC)
        if not self.is_local_engine:
            with report_step("zoo init", "--source must name a copy of gitflow-zoo that GitHub's runners can fetch."):
                self.run_zoo("init", *(["--source", source] if source else []))
        self.push_workflow_version(f"Before {self.run_id}")

    def push_workflow_version(self, name):
        """Commit all files to the default branch, with `name` as the name of the edited workflow."""
        workflow_path = self.clone_directory / EDITED_WORKFLOW_PATH
        workflow_path.parent.mkdir(parents=True, exist_ok=True)
        workflow_path.write_text(EDITED_WORKFLOW.format(name=name))
        branch = self.run_command("git", "branch", "--show-current").strip()
        push_hint = f"The token has write access to contents and workflows, and no rule protects {branch}."
        with report_step(f"Push {EDITED_WORKFLOW_PATH} to {branch}", push_hint):
            identity_options = ["-c", "user.name=gitflow-zoo", "-c", "user.email=trial@gitflow-zoo.invalid"]
            self.run_command("git", "add", "--all")
            commit_options = ["--allow-empty", "--no-gpg-sign", "--message", "Try gitflow-zoo"]
            self.run_command("git", *identity_options, "commit", *commit_options)
            self.run_remote_git("push", "--quiet", "origin", branch)

    def start_run(self):
        if self.is_local_engine:
            token_hint = "The token has write access to contents, pull requests, issues and commit statuses."
            with report_step("zoo run --github", token_hint):
                self.run_zoo("run", "trial", "--github", "--id", self.run_id)
            return
        with report_step("Wait for the workflow", f"Actions is enabled: {self.address.web_url}/settings/actions"):
            self.wait_until(lambda: self.reviewer.call_api("GET", "actions/workflows/zoo-trial.yml"), retry_status=404)
        with report_step("zoo doctor", "The output above lists each problem and its fix."):
            self.run_zoo("doctor")
        with report_step("zoo dispatch", "The token has write access to Actions, and no policy blocks dispatches."):
            self.run_zoo("dispatch", "trial", "--id", self.run_id)

    def review_and_verify_run(self):
        gate_branch, draft_path = f"zoo/{self.run_id}/gate/draft", f"trial/{self.run_id}/draft.md"
        with report_step("Wait for the gate pull request", self.format_log_hint("zoo-trial.yml")):
            pull = self.wait_until(lambda: self.reviewer.find_open_pull_request(gate_branch))
            click.echo(f"     {pull['html_url']}")
        with report_step("Reject the draft with a line comment", "The token has write access to pull requests."):
            # A local engine opens the pull request as the token's user, and an author cannot request changes.
            self.reviewer.submit_review(pull, "COMMENT" if self.is_local_engine else "REQUEST_CHANGES", draft_path)
            if self.is_local_engine:
                comments_path = f"issues/{pull['number']}/comments"
                self.reviewer.call_api("POST", comments_path, {"body": "/zoo reject Once more."})
        sync_hint = self.format_log_hint("zoo-relay.yml", "zoo-engine.yml")
        with report_step("Wait for round 2, with the comment, on the same pull request", sync_hint):
            first_round_commit = pull["head"]["sha"]
            self.wait_until(lambda: self.reviewer.get_head_commit(pull) != first_round_commit, should_sync=True)
            self.check_file_contains(gate_branch, draft_path, "Round 2", LINE_COMMENT_TEXT)
        self.push_workflow_version(f"After {self.run_id}")
        with report_step("Merge the gate", "Merge commits are allowed, and no rule protects the zoo/** branches."):
            # GitHub returns 405 while it computes whether the new head is mergeable.
            self.wait_until(lambda: self.reviewer.merge_pull_request(pull), retry_status=405)
        with report_step("Wait for the delivery pull request", sync_hint):
            delivery = self.wait_for_delivery()
            result_path = f"trial/{self.run_id}/result.md"
            self.check_file_contains(delivery["head"]["ref"], result_path, "ROUND 2", LINE_COMMENT_TEXT.upper())
            click.echo(f"     {delivery['html_url']}")
        with report_step("zoo verify", "The verification errors listed above."):
            self.run_zoo("verify", self.run_id)

    def wait_for_delivery(self):
        """Return the delivery's pull request, and print how GitHub treated its branch after the workflow edit."""
        self.wait_until(lambda: self.find_delivery_pull_request() or self.read_state().is_stopped, should_sync=True)
        state = self.read_state()
        if state.is_stopped and "or update workflow" not in state.sync_failure.reason:
            raise ZooError(state.sync_failure.reason)
        if state.is_stopped:
            finding = "GitHub refused the base update too, so your token finishes the run."
            self.run_zoo("sync", self.run_id)
        elif state.base_moves:
            finding = "GitHub refused the new branch, and accepted it after a base update."
        elif self.is_local_engine:
            finding = "your token may write workflows. Run without --here to test the Actions token."
        else:
            finding = "GitHub accepted the new branch."
        click.echo(f"     After the workflow edit: {finding}")
        return self.wait_until(self.find_delivery_pull_request)

    def read_state(self):
        with Zoo(self.clone_directory, environ=self.environ) as zoo:
            return zoo.read(self.run_id)

    def find_delivery_pull_request(self):
        pulls = self.reviewer.call_api("GET", "pulls")
        run_pulls = (pull for pull in pulls if pull["head"]["ref"].startswith(f"zoo/{self.run_id}/"))
        return next((pull for pull in run_pulls if not pull["base"]["ref"].startswith("zoo/")), None)

    def format_log_hint(self, *workflows):
        if self.is_local_engine:
            return f"The output of `zoo log {self.run_id}` in {self.clone_directory}."
        workflow_urls = (f"{self.address.web_url}/actions/workflows/{workflow}" for workflow in workflows)
        return "The newest job of " + ", then of ".join(workflow_urls)

    def check_file_contains(self, branch, path, *expected_texts):
        self.run_remote_git("fetch", "--quiet", "origin", branch)
        content = self.run_command("git", "show", f"origin/{branch}:{path}")
        if missing_texts := [text for text in expected_texts if text not in content]:
            raise ZooError(f"{path} does not contain {missing_texts[0]!r}. Its content is:\n{content}")

    def wait_until(self, condition, *, should_sync=False, retry_status=None):
        """Poll `condition` and return its first truthy result, or raise `ZooError` after `self.timeout_seconds`.

        With `should_sync`, a local engine syncs before each poll. An HTTP error with `retry_status` is retried.
        """
        start_time, last_error_text = time.monotonic(), ""
        while (elapsed_seconds := time.monotonic() - start_time) < self.timeout_seconds:
            if should_sync and self.is_local_engine:
                self.run_zoo("sync", self.run_id)
            try:
                if result := condition():
                    return result
            except GithubException as error:
                if error.status != retry_status:
                    raise
                last_error_text = f" Last error from GitHub: {error}"
            time.sleep(min(0.1 + elapsed_seconds / 4, 10))
        raise ZooError(f"Timed out after {self.timeout_seconds:g} s.{last_error_text}")

    def run_zoo(self, *arguments):
        self.run_command(sys.executable, "-m", "gitflow_zoo", *arguments)

    def run_remote_git(self, *arguments):
        with Zoo(self.clone_directory, environ=self.environ) as zoo:
            succeeded, output = zoo.run_repository.origin.run_git(*arguments)
        if not succeeded:
            raise ZooError(output)
        return output

    def run_command(self, *command):
        result = subprocess.run(
            command, cwd=self.clone_directory, env=self.environ, input="", capture_output=True, text=True
        )
        if result.returncode:
            raise ZooError((result.stdout + result.stderr).strip())
        return result.stdout


@contextmanager
def report_step(title, hint):
    click.echo(f"...  {title}")
    start_time = time.monotonic()
    try:
        yield
    except (ZooError, GithubException, OSError) as error:
        raise click.ClickException(f"{title}: {error}\nCheck: {hint}") from None
    click.echo(f"ok   {time.monotonic() - start_time:.0f} s")


@click.command()
@click.argument("repository", metavar="OWNER/NAME")
@click.option("--here", "is_local_engine", is_flag=True, help="Run the engine on this machine, not in Actions.")
@click.option("--source", help="The source from which the workflows install zoo, as for `zoo init`.")
@click.option(
    "--timeout", "timeout_seconds", default=600.0, metavar="SECONDS", show_default=True, help="Timeout for each step."
)
def main(repository, is_local_engine, source, timeout_seconds):
    """Run a spec through a rejection, a workflow edit, a merge and its delivery, on a disposable repository.

    No model is called. It uses your personal token, from GITHUB_TOKEN or `gh auth login`, which needs the scopes `repo`
    and `workflow`. To run in Actions, first enable "Allow GitHub Actions to create and approve pull requests" in the
    repository's settings.
    """
    try:
        address = resolve_repository_address(None, os.environ | {"GITHUB_REPOSITORY": repository})
    except ZooError as error:
        raise click.UsageError(str(error)) from None
    if not (token := find_github_token(os.environ, address)):
        raise click.UsageError("No GitHub token found. Export GITHUB_TOKEN, or sign in with `gh auth login`.")
    click.echo(
        f"This commits to the default branch of {address.web_url}, and leaves branches, pull requests and an issue."
    )
    if click.prompt("To continue, type the repository's name again") != repository:
        raise click.UsageError(f"The name does not match {repository}. Nothing was changed.")
    reviewer = GitHubReviewer(address, token)
    clone_directory = Path(tempfile.mkdtemp(prefix="zoo-trial-"))
    smoke_check = GitHubSmokeCheck(address, reviewer, clone_directory, is_local_engine, timeout_seconds)
    click.echo(f"Run ID: {smoke_check.run_id}. Clone directory: {smoke_check.clone_directory}.")
    smoke_check.prepare_repository(source)
    smoke_check.start_run()
    smoke_check.review_and_verify_run()
    click.echo("All steps passed. The delivery pull request is left open for inspection.")


if __name__ == "__main__":
    main(prog_name=".ci/try-on-github")
