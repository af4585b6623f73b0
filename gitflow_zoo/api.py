"""The Python API, which the CLI also uses. Operations are imported lazily to keep startup fast."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from gitflow_zoo.clock import SYSTEM_CLOCK, Clock
from gitflow_zoo.core import events as ev
from gitflow_zoo.core.branch_names import get_ledger_branch
from gitflow_zoo.core.signals import Signal, SignalKind
from gitflow_zoo.core.state.run_state import TERMINAL_RUN_STATUSES, State
from gitflow_zoo.core.values import FORGE_NAMES, ForgeName, Note, is_hosted_forge
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.listener import Listener
from gitflow_zoo.engine.run_repository import RunRepository
from gitflow_zoo.engine.sync_control import SyncControl
from gitflow_zoo.errors import CorruptLedgerError, Refused, RunNotFoundError
from gitflow_zoo.git.refs import HEADS_PREFIX, TRACKING_PREFIX
from gitflow_zoo.git.store import GitStore
from gitflow_zoo.spec.model import Workflow
from gitflow_zoo.storage import ledger
lazy from gitflow_zoo.core.eval_report import EvalCase, EvalReport
lazy from gitflow_zoo.core.overview.statistics import Statistics
lazy from gitflow_zoo.core.reducers.transient_state import copy_with_observations
lazy from gitflow_zoo.core.transcripts import Transcript
lazy from gitflow_zoo.engine.audit import verify_run
lazy from gitflow_zoo.engine.branches.unsynced_gates import find_unsynced_gate_changes
lazy from gitflow_zoo.engine.delivery.observation import show_current_delivery
lazy from gitflow_zoo.engine.liveness import is_run_abandoned
lazy from gitflow_zoo.engine.operations.decide_open_gates import decide_open_gates
lazy from gitflow_zoo.engine.operations.edit_artifacts import edit_artifact, submit_task_outputs
lazy from gitflow_zoo.engine.operations.evaluate_stage import evaluate_stage
lazy from gitflow_zoo.engine.operations.fork_run import create_fork
lazy from gitflow_zoo.engine.operations.garbage_collection import collect_garbage
lazy from gitflow_zoo.engine.operations.preview_run import RunPreview, build_run_preview
lazy from gitflow_zoo.engine.operations.read_artifacts import (
    ArtifactFile,
    diff_latest_round,
    export_artifacts,
    list_artifact_files,
    list_deleted_artifact_paths,
)
lazy from gitflow_zoo.engine.operations.read_overview import RunOverview, compute_run_statistics, list_run_overviews
lazy from gitflow_zoo.engine.operations.read_transcripts import read_transcripts
lazy from gitflow_zoo.engine.operations.send_signal import prepare_signal, send_signals_and_sync
lazy from gitflow_zoo.engine.operations.start_run import create_run, dispatch_run
lazy from gitflow_zoo.engine.operations.sync_all_runs import SyncOutcome, sync_all_runs
lazy from gitflow_zoo.engine.operations.watch_ledgers import LedgerWatcher
lazy from gitflow_zoo.engine.plan_builder import resolve_spec_path
lazy from gitflow_zoo.engine.run_cause import RunCause
lazy from gitflow_zoo.engine.stops.scopes import report_stops
lazy from gitflow_zoo.engine.sync import sync_run
lazy from gitflow_zoo.engine.tasks.sandboxing import require_outside_sandbox
lazy from gitflow_zoo.forge.provider import ForgeProvider
lazy from gitflow_zoo.spec.loader import load_spec
lazy from gitflow_zoo.storage.output_pipe import OutputPipeReader

_EMPTY_PARAMS: Mapping[str, str] = frozendict()


class Zoo:
    """Entry point for the runs of one repository.

    Methods raise `Refused` for invalid input and `ZooError` for other errors. `store` and `run_repository` are the
    engine's internals, which only the packages `automation` and `scaffold` use.
    """

    def __init__(
        self,
        path: Path | str = ".",
        *,
        environ: Mapping[str, str] | None = None,
        listener: Listener | None = None,
        token: Callable[[], str] | None = None,
        sync_control: SyncControl | None = None,
        clock: Clock = SYSTEM_CLOCK,
        origin_forge: ForgeName | None = None,
    ) -> None:
        """Open the repository that contains `path`.

        `origin_forge` is the hosted forge of `origin`. By default it is Gitea if `origin` is on the host of
        GITEA_SERVER_URL, and otherwise GitHub. `token` returns a token for that forge, and is called again after a
        token expires. By default, the token is looked up using `environ`.
        """
        if origin_forge is not None and not is_hosted_forge(origin_forge):
            raise Refused(f"origin_forge is {origin_forge!r}. Use 'github' or 'gitea', or omit it.")
        self.environ = os.environ if environ is None else environ
        self.clock = clock
        self.store = GitStore(Path(path), self.environ, clock)
        self.root = self.store.repo.root
        self.run_repository = RunRepository(
            self.store, self.environ, listener or Listener(), clock, token, sync_control, origin_forge
        )
        self._started_context: RunContext | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.store.close()

    def resolve_spec_path(self, spec: str) -> Path:
        """Return the file for `spec`, which is a path or a spec id."""
        return resolve_spec_path(self.root, spec)

    def load(self, spec: str) -> Workflow:
        """Load and validate `spec`. Raise `Refused` with every diagnostic and its position if it is invalid."""
        return load_spec(self.resolve_spec_path(spec)).workflow

    def start(
        self,
        spec: str,
        params: Mapping[str, str] = _EMPTY_PARAMS,
        *,
        run: str | None = None,
        forge: ForgeName | None = None,
        github: bool = False,
        shared: bool = False,
        trigger: Literal["manual", "schedule", "issue", "event"] = "manual",
        issue: int | dict[str, Any] | None = None,
        pull: int | None = None,
        cause: RunCause | None = None,
        by: str | None = None,
        upload_files: bool = False,
        fixtures: Path | str | None = None,
        no_cache: bool = False,
    ) -> State:
        """Record a new run based on `HEAD`, without executing any task.

        A later `sync` executes the tasks or, if `shared` is true, waits for `origin` to execute them. `forge` is
        where the gates are, by default `local`; `github=True` means `forge="github"`. With a hosted forge or `shared`,
        a `file` param that Git does not track needs `upload_files`.

        `issue` and `pull` are numbers on the forge of `origin`. With `pull`, the base is its head instead of `HEAD`.
        `fixtures` is a directory whose files replace the outputs of all agents, in a local run.
        `trigger`, `cause` and `by` are for zoo's own triggers.
        """
        forge = select_forge(forge, github, shared)
        require_outside_sandbox(self.store.repo)
        self._started_context = create_run(
            self.run_repository,
            spec,
            params,
            run,
            forge=forge,
            shared=shared,
            trigger=trigger,
            issue=issue,
            pull=pull,
            cause=cause,
            by=by,
            upload_files=upload_files,
            fixtures_directory=None if fixtures is None else Path(fixtures),
            ignores_cache=no_cache,
        )
        return self._started_context.state

    def fork(
        self,
        run: str,
        from_task: str,
        params: Mapping[str, str] = _EMPTY_PARAMS,
        *,
        fork_id: str | None = None,
        spec: str | None = None,
        agents: Mapping[str, str] = _EMPTY_PARAMS,
        fixtures: Path | str | None = None,
    ) -> State:
        """Record a new local run with the base of `run` and its results before `from_task`. `sync` executes it.

        `spec`, `params` and `fixtures` replace those of `run`, and `agents` maps roles to agents of zoo.yml.
        """
        require_outside_sandbox(self.store.repo)
        self._started_context = create_fork(
            self._open_run(run),
            from_task,
            params,
            fork_id=fork_id,
            spec=spec,
            agents_by_role=agents,
            fixtures_directory=None if fixtures is None else Path(fixtures),
        )
        return self._started_context.state

    def sync(self, run: str, *, for_seconds: float | None = None, fetch: bool = True) -> State:
        """Execute all pending work of `run` and return its state.

        No new task starts after `for_seconds`. If `fetch` is false, start from the last fetched branches.
        """
        context, self._started_context = self._started_context, None
        if not (context and context.run_id == run):
            with report_stops(self.run_repository, run):
                context = self._open_run(run, fetch=fetch, for_write=True)
        sync_run(context, self.environ, for_seconds)
        return context.state

    def sync_all(self) -> Iterator[SyncOutcome]:
        """Sync each run that has pending work, as the iterator advances. An error in one run does not stop the others.

        An unfinished run that has nothing to do is skipped, and yields an outcome with no state.
        """
        require_outside_sandbox(self.store.repo)
        return sync_all_runs(self.run_repository, lambda run_id: self._open_run(run_id, for_write=True))

    def act(
        self,
        run: str,
        kind: SignalKind,
        *,
        task: str | None = None,
        text: str = "",
        comments: Sequence[Note] = (),
        budget: float | None = None,
        outcome: Literal["done", "retry", "fail"] | None = None,
        spec: str | None = None,
        params: Mapping[str, str] = _EMPTY_PARAMS,
        base: str | None = None,
        all_items: bool = False,
        upload_files: bool = False,
    ) -> State:
        """Send a signal as the current user, then sync.

        `kind` is approve, reject, deny, answer, continue, rerun, update, resolve or cancel. With `all_items`, a
        decision applies to every open gate of the stage `task` or of the run. `upload_files` is as for `start`.
        """
        context = self._open_run(run, for_write=True)
        initial_state = context.state
        # Process expired deadlines first: a timeout can escalate a gate, which changes who is authorized.
        if (deadline := context.state.next_deadline) and deadline <= self.clock.now():
            self.sync(run)
            context = self._open_run(run, for_write=True)
        signal = Signal(
            id="",
            kind=kind,
            by=context.forge.get_current_user(),
            time=self.clock.now(),
            task=task,
            text=text,
            comments=tuple(comments),
            budget=budget,
            outcome=outcome,
            spec=spec,
            params=dict(params),
            base=base,
        )
        if all_items:
            decide_open_gates(context, signal, initial_state, self.environ)
        else:
            send_signals_and_sync(context, [prepare_signal(context, signal, upload_files)], self.environ)
        return context.state

    def submit(self, run: str, task: str, files: Sequence[Path]) -> State:
        """Submit `files` as the outputs of the human task `task`, then sync."""
        context = self._open_run(run, for_write=True)
        submit_task_outputs(context, task, files, self.environ)
        return context.state

    def edit(self, run: str, artifact: str, editor: Callable[[list[Path]], None]) -> State:
        """Call `editor` on temporary copies of the files of `artifact`, commit its changes, then sync."""
        edit_artifact(self._open_run(run, for_write=True), artifact, editor, self.store.repo.user_identity)
        return self.sync(run)

    def exists(self, run: str) -> bool:
        return self.run_repository.find_run(run) is not None

    def read(self, run: str, *, fetch: bool = True) -> State:
        """Return the state recorded in the ledger of `run`. `State.events` is the event log.

        Unless `fetch` is false, the state of an unmerged delivery is read from the result branch and the base branch.
        """
        context = self._open_run(run, fetch=fetch)
        if fetch and context.state.delivery and context.state.delivery.is_unmerged:
            show_current_delivery(context)
        state = context.state
        is_abandoned = state.status == "running" and is_run_abandoned(self.store.objects, state, self.clock.now())
        gate_changes = find_unsynced_gate_changes(self.store, context.branches.tips, state) if state.gates else {}
        return copy_with_observations(state, is_abandoned, gate_changes) if is_abandoned or gate_changes else state

    def follow(self, run: str, after: int = 0) -> Iterator[ev.AnyEvent]:
        """Yield the events with a sequence number above `after` as they are recorded, until the run ends."""
        branches, objects, previous_tip = self._open_run(run).branches, self.store.objects, None
        while tip := branches.tips.get(get_ledger_branch(run)):
            for event in ledger.decode_events(ledger.read_batches(objects, tip, after=previous_tip)):
                if event.seq > after:
                    after = event.seq
                    yield event
            if ledger.parse_trailers(objects.read_commit(tip).message).get("Status") in TERMINAL_RUN_STATUSES:
                return
            previous_tip = tip
            self.clock.sleep(5 if branches.is_shared else 0.1)
            branches.fetch_tips()

    def runs(self, *, fetch: bool = False) -> list[ledger.RunSummary]:
        """Return a summary of every run, newest first. If `fetch` is true, include runs that only `origin` has."""
        if fetch:
            self.run_repository.fetch_all_runs()
        return ledger.list_run_summaries(self.store.repo)

    def list_runs(self, *, waiting: bool = False, mine: bool = False, fetch: bool = False) -> list[RunOverview]:
        """Return each run with its cost and what it waits for, newest first. `fetch` is as for `runs`.

        `waiting` selects the runs that wait for a person. `mine` selects the waits that are the current user's.
        """
        if fetch:
            self.run_repository.fetch_all_runs()
        return list_run_overviews(self.run_repository, waiting, mine)

    def compute_statistics(self, *, since_seconds: float | None = None, fetch: bool = False) -> Statistics:
        """Return the totals by spec, stage and model of all runs, or of those started in the last `since_seconds`."""
        return compute_run_statistics(self.run_repository, self.runs(fetch=fetch), since_seconds)

    def files(self, run: str, artifact: str | None = None, *, fetch: bool = True) -> list[ArtifactFile]:
        """Return the files in the latest version of `artifact`, or of all artifacts if it is None."""
        return list_artifact_files(self._open_run(run, fetch=fetch), artifact)

    def list_deleted_paths(self, run: str, artifact: str, *, fetch: bool = True) -> list[str]:
        """Return the files of the run's base that the latest version of `artifact` deletes."""
        return list_deleted_artifact_paths(self._open_run(run, fetch=fetch), artifact)

    def export(self, run: str, folder: Path | str) -> list[str]:
        """Write the latest version of all artifacts to the directory `folder` and return the file paths.

        An existing file with different content is never overwritten.
        """
        return export_artifacts(self._open_run(run), Path(folder))

    def diff(self, run: str, task: str | None = None, *, full: bool = False, fetch: bool = True) -> str:
        """Return the changes since the last reviewed round or, with `full`, since the run's base, as a unified diff."""
        return diff_latest_round(self._open_run(run, fetch=fetch), task, full)

    def read_transcripts(
        self, run: str, task: str, round: int | None = None, *, fetch: bool = True
    ) -> list[Transcript]:
        """Return what each attempt at `task` was sent and did, oldest first: in all rounds, or only in `round`."""
        return read_transcripts(self._open_run(run, fetch=fetch), task, round)

    def verify(self, run: str) -> list[str]:
        """Audit the ledger, branches and approvals of `run` and return a message for each violation."""
        try:
            context = self._open_run(run)
        except CorruptLedgerError as error:
            return [str(error)]
        return verify_run(context, context.forge)

    def gc(self, *, older_than: float | None = None, dry_run: bool = False, force: bool = False) -> list[str]:
        """Delete the branches of finished gates, and of runs that ended more than `older_than` seconds ago.

        A run whose result is not merged is kept unless `force` is true. Return the names of the deleted branches or,
        with `dry_run`, of those that would be deleted.
        """
        require_outside_sandbox(self.store.repo)
        return collect_garbage(self.run_repository, older_than, dry_run, force)

    def preview(self, spec: str, params: Mapping[str, str] = _EMPTY_PARAMS) -> RunPreview:
        """Return what a run of `spec` would do, without calling an agent or writing anything."""
        return build_run_preview(self.resolve_spec_path(spec), params, self.root, self.environ)

    def evaluate(
        self,
        spec: str,
        stage: str,
        *,
        agents: Mapping[str, str] = _EMPTY_PARAMS,
        judge: str | None = None,
        limit: int | None = None,
        budget: float | None = None,
        dry_run: bool = False,
        on_plan: Callable[[EvalReport], None] = lambda report: None,
        on_case: Callable[[EvalCase], None] = lambda case: None,
    ) -> EvalReport:
        """Replay `stage` on the inputs of its rejected drafts, and have an agent judge the new ones. Change no run.

        `agents` maps the stage's role to an agent to compare with the configured one. `on_plan` gets the report before
        the first model call, and `on_case` gets each finished case.
        """
        require_outside_sandbox(self.store.repo)
        return evaluate_stage(
            self.run_repository,
            spec,
            stage,
            agent_overrides=agents,
            judge_name=judge,
            case_limit=limit,
            budget_usd=budget,
            dry_run=dry_run,
            on_plan=on_plan,
            on_case=on_case,
        )

    def dispatch(
        self,
        spec: str,
        params: Mapping[str, str] = _EMPTY_PARAMS,
        run: str | None = None,
        *,
        issue: int | None = None,
        pull: int | None = None,
    ) -> tuple[str, str]:
        """Start a run in GitHub Actions and return the run id and the URL of the workflow."""
        subject_numbers = {name: number for name, number in (("issue", issue), ("pull", pull)) if number is not None}
        return dispatch_run(self.run_repository, spec, params, run, subject_numbers)

    @property
    def origin_forge(self) -> ForgeName:
        """The name of the hosted forge of `origin`."""
        return self.run_repository.origin_forge

    @property
    def forge_provider(self) -> ForgeProvider:
        """The provider of `origin_forge`."""
        return self.run_repository.get_forge_provider()

    @property
    def has_origin(self) -> bool:
        return bool(self.store.repo.origin_url)

    @property
    def is_bare(self) -> bool:
        return self.store.repo.is_bare

    def has_local_runs(self) -> bool:
        return self.run_repository.has_run_refs(HEADS_PREFIX)

    def has_fetched_runs(self) -> bool:
        return self.run_repository.has_run_refs(TRACKING_PREFIX)

    def fetch_branches(self, pattern: str, required: bool) -> None:
        """Fetch the branches that match `pattern` from `origin`. Unless `required`, a failure is only a notice."""
        self.run_repository.fetch_branches(pattern, required)

    def set_remote_timeout(self, timeout_seconds: float) -> None:
        """Limit the duration of each later git command that contacts `origin`."""
        self.run_repository.origin.timeout_seconds = timeout_seconds

    def ensure_state_directory(self) -> Path:
        """Return the directory inside the Git directory that holds zoo's locks, logs and timestamps."""
        return self.store.repo.ensure_state_directory()

    def create_ledger_watcher(self) -> LedgerWatcher:
        """Return a reader that follows the ledgers of all runs, whichever process writes them."""
        return LedgerWatcher(self.store, self.clock)

    def create_output_reader(self) -> OutputPipeReader:
        """Return a reader of the live task output of every zoo process in this repository."""
        return OutputPipeReader(self.store.repo)

    def _open_run(self, run_id: str, *, fetch: bool = True, for_write: bool = False) -> RunContext:
        if for_write:
            require_outside_sandbox(self.store.repo)
        if context := self.run_repository.find_run(run_id, fetch=fetch, for_write=for_write):
            return context
        raise RunNotFoundError(run_id)


def select_forge(forge: ForgeName | None, github: bool, shared: bool = False) -> ForgeName:
    """Return the forge that the options of `Zoo.start` select. Raise `Refused` if they are invalid or conflict."""
    if forge is not None and forge not in FORGE_NAMES:
        raise Refused(f"There is no forge {forge!r}. Use one of {', '.join(FORGE_NAMES)}.")
    if github and forge not in (None, "github"):
        raise Refused(f"--github means --forge github, so it conflicts with --forge {forge}. Keep one of them.")
    selected_forge = forge or ("github" if github else "local")
    if shared and is_hosted_forge(selected_forge):
        option = "--github" if github else f"--forge {forge}"
        raise Refused(f"--shared needs a bare repository as origin, so it conflicts with {option}. Keep one of them.")
    return selected_forge
