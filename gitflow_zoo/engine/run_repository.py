"""Lookup of runs in a repository and its `origin`."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import cached_property

from gitflow_zoo.clock import Clock
from gitflow_zoo.core.actions_detection import is_actions_job
from gitflow_zoo.core.branch_names import (
    HOOKS_INSTALLED_BRANCH,
    get_ledger_branch,
    get_run_branch_glob,
    get_run_branch_prefix,
    validate_run_id,
)
from gitflow_zoo.core.values import FORGE_NAMES, ForgeName, is_hosted_forge
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.listener import Listener
from gitflow_zoo.engine.sync_control import SyncControl
from gitflow_zoo.errors import Refused, ZooError
from gitflow_zoo.git.refs import HEADS_PREFIX, TRACKING_PREFIX
from gitflow_zoo.git.store import GitStore
from gitflow_zoo.log import DebugLogger
from gitflow_zoo.storage import ledger
from gitflow_zoo.storage.run_branches import LocalBranches, RunBranches
lazy from gitflow_zoo.forge.provider import ForgeProvider, TokenSource
lazy from gitflow_zoo.forge.registry import create_forge_provider, detect_origin_forge
lazy from gitflow_zoo.git.remote import OriginRemote
lazy from gitflow_zoo.spec.model import Stage
lazy from gitflow_zoo.storage.remote_branches import RemoteBranches

_logger = DebugLogger(__name__)


class RunRepository:
    """Creates and opens a `RunContext` for each run, and holds the remote and the forge provider that they share."""

    def __init__(
        self,
        store: GitStore,
        environ: Mapping[str, str],
        listener: Listener,
        clock: Clock,
        token_source: TokenSource | None = None,
        sync_control: SyncControl | None = None,
        origin_forge: ForgeName | None = None,
    ) -> None:
        self.store, self.environ, self.listener, self.clock = store, environ, listener, clock
        self.sync_control = sync_control or SyncControl()
        self.is_in_actions = is_actions_job(environ)
        self.should_delegate_stage: Callable[[Stage], bool] | None = None
        """Selects the stages whose ready tasks are not started here, so that the caller can assign them to shards."""
        self._token_source, self._origin_forge = token_source, origin_forge
        self._forge_providers: dict[ForgeName, ForgeProvider] = {}

    @property
    def origin_forge(self) -> ForgeName:
        """The hosted forge of `origin`: the one that was selected, or else the one that its URL suggests."""
        return self._origin_forge or detect_origin_forge(self.store.repo.origin_url, self.environ)

    @cached_property
    def origin(self) -> OriginRemote:
        provider = self.get_forge_provider()
        return OriginRemote(
            self.store.repo,
            provider.get_git_credentials,
            provider.invalidate_token,
            self.clock,
            keep_shallow=self.is_in_actions,
        )

    def get_forge_provider(self, name: ForgeName | None = None) -> ForgeProvider:
        """Return the provider of the hosted forge `name`, by default `origin_forge`. It is created once."""
        name = name or self.origin_forge
        if name not in self._forge_providers:
            # The caller's token is for the forge of `origin`, and must not reach another forge's server.
            token_source = self._token_source if name == self.origin_forge else None
            self._forge_providers[name] = create_forge_provider(
                name, self.store.repo.origin_url, self.environ, token_source, self.clock
            )
        return self._forge_providers[name]

    def create_context(self, run_id: str, is_hosted: bool, is_served_by_origin: bool = False) -> RunContext:
        """Return a context for a new run. Its journal has no state yet."""
        branches = (
            self._create_remote_branches(run_id)
            if is_hosted or is_served_by_origin
            else LocalBranches(self.store.objects, self.store.refs, run_id)
        )
        return RunContext(self, branches, run_id, is_served_by_origin)

    def is_origin_serving(self, fetch: bool, required: bool = False) -> bool:
        """Return True if `origin` is a shared repository whose hook runs the engine.

        If `fetch` is false, use the last fetched branches. `required` is passed to `fetch_branches`.
        """
        if fetch and self.store.repo.origin_url:
            self.fetch_branches(f"{HOOKS_INSTALLED_BRANCH}*", required)
        return self.store.objects.resolve_commit(TRACKING_PREFIX + HOOKS_INSTALLED_BRANCH) is not None

    def find_run(self, run_id: str, *, fetch: bool = True, for_write: bool = False) -> RunContext | None:
        """Return the context of `run_id` with its state loaded, or None if the run does not exist."""
        objects, ledger_branch = self.store.objects, get_ledger_branch(validate_run_id(run_id))
        local_tip = objects.resolve_commit(HEADS_PREFIX + ledger_branch)
        tracking_tip = objects.resolve_commit(TRACKING_PREFIX + ledger_branch)
        is_unknown = not (local_tip or tracking_tip)
        if is_unknown and fetch and self.store.repo.origin_url:
            self.fetch_branches(get_run_branch_glob(run_id), required=self.is_in_actions)
            tracking_tip, fetch = objects.resolve_commit(TRACKING_PREFIX + ledger_branch), False
        if not (tip := local_tip or tracking_tip):
            return None

        stored_forge = ledger.parse_trailers(objects.read_commit(tip).message).get("Forge")
        forge: ForgeName = next((name for name in FORGE_NAMES if name == stored_forge), "local")
        is_hosted = is_hosted_forge(forge)
        if is_hosted and for_write and forge != self.origin_forge:
            # Name the missing variable now. Without it, the fetch would only report that authentication failed.
            self.get_forge_provider(forge).require_credentials()
        is_served_by_origin = (
            not is_hosted and tracking_tip is not None and self.is_origin_serving(fetch=is_unknown or for_write)
        )
        if is_hosted or is_served_by_origin:
            if fetch or not tracking_tip:
                self.fetch_branches(get_run_branch_glob(run_id), required=for_write)
            branches = self._open_cached_remote_branches(run_id)
        else:
            branches = self._open_local_run_branches(run_id, local_tip, tracking_tip, for_write)
        if (
            is_served_by_origin
            and for_write
            and local_tip
            and not objects.is_ancestor(local_tip, branches.tips.get(ledger_branch, local_tip))
        ):
            raise Refused(
                f"origin serves run {run_id}, but this clone has ledger commits that origin lacks. "
                f"Push them with `git push origin 'refs/heads/{get_run_branch_prefix(run_id)}*'`, "
                f"or discard them with `git branch -D {ledger_branch}`."
            )
        _logger.debug("Run %s: opened on %s, for_write=%s", run_id, type(branches).__name__, for_write)
        context = RunContext(self, branches, run_id, is_served_by_origin)
        context.journal.refresh_state()
        return context

    def _open_local_run_branches(
        self, run_id: str, local_tip: str | None, tracking_tip: str | None, for_write: bool
    ) -> RunBranches:
        """Return the branches of a run with a local forge.

        If `origin` is ahead, a reader uses the remote-tracking branches, and a writer imports them as local branches.
        """
        objects = self.store.objects
        if tracking_tip and self.is_in_actions:
            self._create_remote_branches(run_id).fetch_history()
        if (
            not for_write
            and tracking_tip
            and tracking_tip != local_tip
            and objects.is_ancestor(local_tip or tracking_tip, tracking_tip)
        ):
            return self._open_cached_remote_branches(run_id)
        branches = LocalBranches(objects, self.store.refs, run_id)
        if tracking_tip and for_write:
            branches.import_tracking_branches()
        else:
            branches.fetch_tips()
        return branches

    def _open_cached_remote_branches(self, run_id: str) -> RunBranches:
        branches = self._create_remote_branches(run_id)
        branches.read_cached_tips()
        return branches

    def _create_remote_branches(self, run_id: str) -> RemoteBranches:
        provider, store, delivery_origin = self.get_forge_provider(), self.store, None
        if provider.has_delivery_token:
            delivery_origin = copy(self.origin)
            delivery_origin.get_credentials = provider.get_delivery_git_credentials
        return RemoteBranches(
            store.objects, store.refs, self.origin, run_id, provider.set_gate_success_status, delivery_origin
        )

    def has_run_refs(self, ref_prefix: str) -> bool:
        """Return True if any run's branch exists below `ref_prefix`."""
        return bool(self.store.repo.run_git("for-each-ref", "--count=1", "--format=%(refname)", f"{ref_prefix}zoo/"))

    def fetch_all_runs(self) -> bool:
        """Fetch the branches of every run, and return True. Return False if there is no `origin`, or it fails."""
        return bool(self.store.repo.origin_url) and self.fetch_branches("zoo/*", required=False)

    def fetch_branches(self, pattern: str, required: bool) -> bool:
        """Fetch the branches that match `pattern` from `origin`, and return whether that succeeded.

        If `required` is true, a failed fetch is retried and then raises. Otherwise it is only reported as a notice.
        """
        try:
            self.origin.fetch_branches(pattern, should_retry=required)
        except ZooError as error:
            if required:
                raise
            self.listener.notice(f"Using the last fetched state. {error}")
            return False
        return True
