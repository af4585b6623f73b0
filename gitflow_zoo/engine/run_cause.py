"""What a run is started for: an event, its issue or pull request, and the commit that it is about."""

from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gitflow_zoo.core.text_sanitization import abbreviate_text
from gitflow_zoo.core.trigger_event import PullRequestContext, TriggerEvent
from gitflow_zoo.engine.run_repository import RunRepository
from gitflow_zoo.engine.secret_filter import SecretFilter
from gitflow_zoo.errors import Refused
from gitflow_zoo.git.trees import TreeStore
lazy from gitflow_zoo.forge.repository_events import PullRequestSnapshot
lazy from gitflow_zoo.git.commit_ranges import CommitRangeReader

MAX_DIFF_CHARACTERS = 10_000_000
"""A longer diff is stored without its middle, so that its blob stays below a forge's limit on a file's size."""


class RunCause(Struct, frozen=True, kw_only=True):
    """Its text is not masked until `mask_and_store` has been called."""

    event: TriggerEvent | None = None
    issue: dict[str, Any] | None = None
    pull: PullRequestContext | None = None
    unstored_diff: str = ""
    base: str | None = None
    """The commit to start from. None means `HEAD`."""
    base_branch: str | None = None
    spec_root: Path | None = None
    """In a bare repository, a directory with the specs of `HEAD`."""

    @property
    def supplied_fields(self) -> list[str]:
        values_by_field = {"event": self.event, "issue": self.issue, "pull": self.pull}
        return [field for field, value in values_by_field.items() if value]

    @property
    def has_own_base(self) -> bool:
        """Whether the run starts from the commit of a pull request, a push or a workflow, instead of `HEAD`."""
        return bool(self.pull or (self.event and self.event.type in ("push", "workflow_failed")))

    def mask_and_store(self, trees: TreeStore, secret_filter: SecretFilter) -> RunCause:
        """Return a copy without secrets, whose `pull.diff` is a blob of `unstored_diff`."""
        mask_text, event, issue, pull = secret_filter.mask_text, self.event, self.issue, self.pull
        if event:
            event = replace(event, text=mask_text(event.text), paths=tuple(map(mask_text, event.paths)))
        if issue:
            issue = {name: mask_text(value) if isinstance(value, str) else value for name, value in issue.items()}
        if pull:
            diff = trees.write_blob(abbreviate_text(mask_text(self.unstored_diff), MAX_DIFF_CHARACTERS).encode())
            pull = replace(pull, title=mask_text(pull.title), body=mask_text(pull.body), diff=diff)
        return replace(self, event=event, issue=issue, pull=pull)


def build_pull_request_cause(reader: CommitRangeReader, event: TriggerEvent, pull: PullRequestSnapshot) -> RunCause:
    """Return the cause of a run on `pull.head`, which must have been fetched. It adds `paths` to `event`."""
    target_tip = reader.fetch_branch_tip(pull.base_branch)
    if target_tip is None:
        raise Refused(f"Pull request {pull.number} targets {pull.base_branch}, which does not exist. Change its base.")
    merge_base = reader.find_merge_base(target_tip, pull.head)
    return RunCause(
        event=replace(event, paths=reader.list_changed_paths(merge_base, pull.head)),
        pull=PullRequestContext(
            number=pull.number,
            title=pull.title,
            body=pull.body,
            author=pull.author,
            url=pull.url,
            branch=pull.branch,
            head=pull.head,
        ),
        unstored_diff=reader.read_diff(merge_base, pull.head),
        base=pull.head,
        base_branch=pull.branch,
    )


def fetch_current_head(reader: CommitRangeReader, pull: PullRequestSnapshot) -> PullRequestSnapshot:
    """Return `pull` with the fetched tip of its branch as its head. Raise `Refused` if no run can start from it."""
    if pull.is_from_fork:
        raise Refused(
            f"Pull request {pull.number} is from a fork, and a fork's commit is never a run's base. "
            "Push it to a branch of this repository, and open a pull request from that."
        )
    if not (head := pull.is_open and reader.fetch_branch_tip(pull.branch)):
        raise Refused(f"Pull request {pull.number} is closed. Reopen it first.")
    return replace(pull, head=head)


def fetch_manual_cause(run_repository: RunRepository, issue_number: int | None, pull_number: int | None) -> RunCause:
    """Return the cause for `--issue` and `--pull`, as the forge of `origin` has them now."""
    if issue_number is None and pull_number is None:
        return RunCause()
    for option, number in ("--issue", issue_number), ("--pull", pull_number):
        if number is not None and (type(number) is not int or number < 1):
            raise Refused(f"{option} is {number!r}. Give a number, such as 12.")
    if not run_repository.store.repo.origin_url:
        raise Refused("--issue and --pull read from the forge of `origin`. Add it with `git remote add origin URL`.")
    provider, event = run_repository.get_forge_provider(), TriggerEvent(type="manual")
    issue = provider.fetch_issue_snapshot(issue_number) if issue_number else None
    if pull_number is None:
        return RunCause(event=event, issue=issue)
    reader = CommitRangeReader(run_repository.store, run_repository.origin)
    pull = fetch_current_head(reader, provider.fetch_pull_request_snapshot(pull_number))
    return replace(build_pull_request_cause(reader, event, pull), issue=issue)
