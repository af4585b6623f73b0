"""The interface to a repository on a hosted forge, for everything that is not specific to one run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, Protocol

from msgspec import Struct

from gitflow_zoo.errors import ZooError
lazy from gitflow_zoo.execution.forge_reader import ForgeReader
lazy from gitflow_zoo.forge.base import Forge
lazy from gitflow_zoo.forge.repository_events import PullRequestSnapshot, RepositoryEvent

type TokenSource = Callable[[], str]
"""Returns a token for the forge, and is called again after the server rejects that token."""


class ForgeMismatchError(ZooError):
    """The server is another kind of forge than the selected one."""


class CommandComment(Struct, frozen=True):
    """A person's comment that may contain a `/zoo` command."""

    signal_id: str
    issue_number: int
    author: str


class ForgeActivity(Struct, frozen=True):
    """The recent changes to a repository's issues and pull requests, by the forge's clock."""

    update_times: dict[int, datetime]
    """By number, the time of the latest change, comment or review."""
    complete_until: datetime
    """Every change before this time had reached the forge's list endpoints."""


class WebhookEvent(Struct, frozen=True, kw_only=True):
    """What a webhook asks for. Nothing else in its payload is trusted: a sync reads the forge's current state."""

    repository_name: str | None
    run_id: str | None
    """The run to sync. None for the engine's own comments and edits, and for comments with no command."""
    is_push: bool
    may_fire_trigger: bool
    """False if `list_repository_events` would find nothing in the payload."""


class DoctorFinding(Struct, frozen=True):
    """The result of one check of `zoo doctor`."""

    severity: Literal["ok", "advice", "unknown", "problem"]
    topic: str
    message: str
    """Ends with the fix, unless `severity` is `ok`."""


class ForgeProvider(Protocol):
    """The repository that `origin` refers to. Its methods raise `ZooError` with the cause and the remedy.

    Creating a provider must do no I/O and must not fail, because `origin` may be no forge at all.
    """

    display_name: str
    supports_actions: bool
    """True if runs can execute in the workflows that `zoo init` writes."""
    webhook_signature_header: str
    """The header that holds `sha256=` and the HMAC of a webhook's body."""
    app_secret_variables: tuple[str, ...]
    """The environment variables that hold an app's private key, which no stage may request."""

    # Address and credentials

    def get_repository_name(self) -> str:
        """Return `OWNER/NAME`. Raise `Refused` if `origin` is not a repository on this forge."""

    def require_credentials(self) -> None:
        """Raise `Refused` if there is no token."""

    def get_git_credentials(self) -> tuple[str, str] | None:
        """Return the server's URL and the token for git, or None if git must authenticate by itself."""

    @property
    def has_delivery_token(self) -> bool:
        """Whether there is a second token, for pushing, opening and merging deliveries that people approved."""

    def get_delivery_git_credentials(self) -> tuple[str, str] | None:
        """Like `get_git_credentials`, but with the second token. None if there is none."""

    def invalidate_token(self, token: str) -> None:
        """Discard `token`, which the server has rejected, so that a renewable one is replaced."""

    def create_app_token_source(self) -> TokenSource | None:
        """Return the token source of the app that the environment configures, or None if it configures none."""

    # Users and permissions

    def get_current_user(self) -> str:
        """Return the login of the token's user. Raise `Refused` if the token belongs to a bot or an app."""

    def is_token_user(self, login: str) -> bool:
        """Return True if one of the engine's tokens belongs to the user `login`."""

    def can_push(self, login: str) -> bool: ...

    def list_team_members(self, organization: str, team: str) -> list[str]:
        """Return the logins of the team's members. Raise `Refused` if the token cannot read them."""

    # Runs, branches and pull requests

    def open_forge(self, run_id: str) -> Forge:
        """Return the forge through which the engine reads the signals of `run_id` and publishes its state."""

    def create_reader(self) -> ForgeReader:
        """Return a reader for one attempt of an agent with `forge_read`."""

    def get_default_branch(self) -> str: ...

    def is_pull_request_open(self, number: int) -> bool: ...

    def find_pull_request_target(self, number: int, branch: str) -> str | None:
        """Return the base branch of the pull request, or None unless it is open and from this repository's `branch`."""

    def fetch_pull_request_snapshot(self, number: int) -> PullRequestSnapshot:
        """Raise `Refused` if there is no such pull request."""

    def find_open_pull_request(self, branch: str) -> PullRequestSnapshot | None:
        """Return the open pull request from this repository's `branch`, or None."""

    def find_merged_branch(self, base_branch: str, commit: str, parents: Sequence[str]) -> str | None:
        """Return the head branch of the run's recent pull request that `commit` merged into `base_branch`, or None."""

    def set_gate_success_status(self, commit: str) -> None:
        """Set the `zoo/gate` status on one of the engine's commits, so that a rule requiring it accepts the push."""

    def should_sign_commits(self, base_branch: str) -> bool:
        """Return True if a delivery to `base_branch` may need commits from `create_signed_commit`."""

    def create_signed_commit(self, tree: str, parents: Sequence[str], message: str) -> str | None:
        """Create a commit of objects that the forge has, and return its id. None if the forge did not sign it."""

    # Issues

    def fetch_issue_snapshot(self, number: int) -> dict[str, Any]:
        """Return the value of `run.issue`. Raise `Refused` if there is no such issue."""

    def post_comment_once(self, issue_number: int, key: str, body: str) -> None:
        """Post the Markdown `body` on an issue, unless a comment with `key` has already been posted there."""

    def list_command_comments(self, since: datetime) -> list[CommandComment]:
        """Return the comments in the whole repository that were updated after `since` and may hold a command."""

    def list_activity(self, since: datetime) -> ForgeActivity:
        """Return the changes in the whole repository from `since` on."""

    def find_run_of_issue(self, issue_number: int) -> str | None:
        """Return the id of the run that the issue or pull request belongs to, or None."""

    # Workflows

    def dispatch_workflow(self, workflow_file: str, inputs: Mapping[str, str], ref: str | None = None) -> None:
        """Start `workflow_file` on the branch `ref`, or on the default branch if `ref` is None."""

    def set_workflow_enabled(self, workflow_file: str, is_enabled: bool) -> bool:
        """Enable or disable `workflow_file`. Return False if the default branch has no such workflow."""

    def get_workflow_url(self, workflow_file: str) -> str: ...

    # Events

    def parse_webhook(self, body: bytes) -> WebhookEvent:
        """Parse the JSON `body` of a verified webhook. Raise `ValueError` if it is malformed."""

    def list_repository_events(self, payload: Mapping[str, Any]) -> list[RepositoryEvent]:
        """Return the events that triggers can match in the `payload` of a webhook or an Actions job."""

    # Setup

    def check_settings(
        self, uses_actions: bool, workflow_files: Sequence[str], secret_names: Sequence[str], uses_teams: bool
    ) -> Iterator[DoctorFinding]:
        """Check the token and the repository's settings, without changing them.

        If `uses_actions` is true, also check that `workflow_files` are active and that `secret_names` are set.
        If `uses_teams` is true too, check that there is a token that may read teams.
        """

    def preload_modules(self) -> None:
        """Import the modules that a sync needs, so that a server's first webhook is not delayed."""
