"""Resolution of an event to the cause of a run: its commit, changed files and pull request."""

import re

from msgspec.structs import replace

from gitflow_zoo.api import Zoo
from gitflow_zoo.core.branch_names import extract_run_id, get_result_branch
from gitflow_zoo.core.trigger_event import TriggerEvent
from gitflow_zoo.engine.run_cause import RunCause, build_pull_request_cause, fetch_current_head
from gitflow_zoo.forge.provider import ForgeProvider
from gitflow_zoo.forge.repository_events import PullRequestSnapshot, RepositoryEvent, is_engine_branch
from gitflow_zoo.git.commit_ranges import CommitRangeReader
from gitflow_zoo.git.repository import ENGINE_EMAIL


class IgnoredEventError(Exception):
    """The event starts no run. `reason` is a clause. With `cause`, it may still supersede an open run."""

    def __init__(self, reason: str, cause: RunCause | None = None) -> None:
        super().__init__(reason)
        self.cause = cause


class EventResolver:
    """`zoo` must have the default branch as `HEAD`. `provider` is None in a shared repository, which has no forge."""

    def __init__(self, zoo: Zoo, provider: ForgeProvider | None, reader: CommitRangeReader) -> None:
        self._zoo, self._provider, self._reader = zoo, provider, reader

    def resolve_cause(self, event: RepositoryEvent) -> RunCause:
        """Fetch what `event` refers to. Raise `IgnoredEventError` if it is zoo's own, a fork's or obsolete."""
        trigger_event = TriggerEvent(type=event.type, actor=event.sender, text=event.text)
        pull = self._find_pull_request(event)
        if pull and pull.is_from_fork:
            raise IgnoredEventError(f"pull request {pull.number} is from a fork")
        if event.type == "command" and pull:
            return build_pull_request_cause(self._reader, trigger_event, fetch_current_head(self._reader, pull))
        if not event.commit:
            return RunCause(event=trigger_event, issue=event.issue)
        event = replace(event, branch=pull.branch if pull else event.branch)
        self._fetch_event_commit(event)
        if self._is_engine_push(event, pull):
            cause = None
            if pull and event.type == "pull_request":
                cause = build_pull_request_cause(self._reader, trigger_event, replace(pull, head=event.commit))
            raise IgnoredEventError(f"zoo pushed {event.commit[:12]}", cause)
        location = f"Branch: {event.branch}\nCommit: {event.commit}"
        if event.type != "pull_request":
            description = event.text or f"{event.sender} pushed to {event.branch}."
            previous_commit = f"\nPrevious commit: {event.previous_commit}" if event.previous_commit else ""
            trigger_event = replace(trigger_event, text=f"{description}\n{location}{previous_commit}")
        if pull:
            return build_pull_request_cause(self._reader, trigger_event, replace(pull, head=event.commit))
        if event.type == "push":
            paths = self._reader.list_changed_paths(self._find_push_start(event), event.commit)
            trigger_event = replace(trigger_event, paths=paths)
        return RunCause(event=trigger_event, base=event.commit, base_branch=event.branch)

    def _find_pull_request(self, event: RepositoryEvent) -> PullRequestSnapshot | None:
        if event.pull or self._provider is None:
            return event.pull
        if event.pull_number:
            return self._provider.fetch_pull_request_snapshot(event.pull_number)
        return self._find_branch_pull_request(event.branch) if event.type == "workflow_failed" else None

    def _find_branch_pull_request(self, branch: str) -> PullRequestSnapshot | None:
        """Return the open pull request from `branch`, unless that is the default branch."""
        if self._provider is None or branch == self._zoo.store.repo.current_branch:
            return None
        return self._provider.find_open_pull_request(branch)

    def _fetch_event_commit(self, event: RepositoryEvent) -> None:
        """Require the commit to be on the branch. That also excludes a fork's commit, which the forge would serve."""
        tip = self._reader.fetch_branch_tip(event.branch)
        if not (tip and self._reader.is_ancestor(event.commit, tip)):
            raise IgnoredEventError(f"{event.commit[:12]} is not on the branch {event.branch}")

    def _find_push_start(self, event: RepositoryEvent) -> str | None:
        """Return the commit to compare a push with. For a new branch, that is where it leaves the default one."""
        if event.previous_commit and self._reader.fetch_commit(event.previous_commit):
            return event.previous_commit
        default_branch = self._zoo.store.repo.current_branch
        default_tip = (
            default_branch and default_branch != event.branch and self._reader.fetch_branch_tip(default_branch)
        )
        return self._reader.find_merge_base(default_tip, event.commit) if default_tip else None

    def _is_engine_push(self, event: RepositoryEvent, pull: PullRequestSnapshot | None) -> bool:
        """Return True if `deliver: push` or `deliver: merge` made the commit of `event` the tip of its branch."""
        if is_engine_branch(event.branch):
            return True
        # A shared repository's engine moves branches without running its hook, and zoo opens no such pull request.
        if self._provider is None or event.action in ("opened", "reopened"):
            return False
        commit = self._zoo.store.objects.read_commit(event.commit)
        # The forge is the committer of what it signs. A person who amends such a commit keeps only its trailer.
        is_signed_copy = commit.committer_email.startswith("noreply@") and re.search(rb"(?m)^Zoo-Run: ", commit.message)
        is_engine_commit = commit.committer_email == ENGINE_EMAIL or is_signed_copy
        # On a branch with no pull request, it was a person's fast-forward, squash or rebase that added the commit.
        if is_engine_commit and (pull or self._find_branch_pull_request(event.branch)):
            return True
        if not (event.is_sender_bot or self._provider.is_token_user(event.sender)):
            return False
        merged_branch = self._provider.find_merged_branch(event.branch, event.commit, commit.parents) or ""
        run_id = extract_run_id(merged_branch)
        context = run_id and merged_branch == get_result_branch(run_id) and self._zoo.run_repository.find_run(run_id)
        return bool(context and context.state.workflow.deliver == "merge")
