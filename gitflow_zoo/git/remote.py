"""Fetch from and push to `origin`, without writing the access token to any file."""

import base64
import re
from collections.abc import Callable, Mapping
from pathlib import Path

lazy from git import Git

from gitflow_zoo.clock import Clock
from gitflow_zoo.core.branch_names import TRANSCRIPT_BRANCH_PREFIX
from gitflow_zoo.errors import ZooError
from gitflow_zoo.git.refs import HEADS_PREFIX, TRACKING_PREFIX
from gitflow_zoo.git.repository import GitRepository
from gitflow_zoo.log import DebugLogger

_logger = DebugLogger(__name__)


CredentialsCallback = Callable[[], tuple[str, str] | None]
"""Returns the server URL and a token for it. Called for every git command, because tokens expire."""

QUIET_FETCH_OPTIONS = ("-q", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc")
REMOTE_TIMEOUT_SECONDS = 600
SHALLOW_FETCH_DEPTHS = (64, 128, 256, 512, 1024, 2048, 4096)
"""Depths to fetch in order, with `keep_shallow`, until the run's history is complete. `--unshallow` comes last."""
REMOTE_RETRY_DELAYS_SECONDS = (0.5, 2.0, 8.0, 20.0)
_RUN_REF_LOCK_PATTERN = re.compile(
    rf"^error: cannot lock ref '(?:{TRACKING_PREFIX}|refs/)zoo/\S+': Unable to create '(.+\.lock)': File exists", re.M
)
_UNAUTHORIZED_PATTERN = re.compile(r"could not read (Username|Password)|Authentication failed|(error:|HTTP) 401")
_TOKEN_REMEDY = "The token is missing, wrong or expired. Set GITHUB_TOKEN or GITEA_TOKEN; `zoo doctor` checks it."
TRANSIENT_ERROR_PATTERN = re.compile(
    r"error: (5\d\d|429)|HTTP 5\d\d|hung up|Empty reply|reset by peer|imed out|Timeout|Internal Server"
    r"|workflow can be created or updated due to timeout"
)


class OriginRemote:
    """Runs the git commands that contact `origin`."""

    def __init__(
        self,
        repo: GitRepository,
        get_credentials: CredentialsCallback,
        invalidate_token: Callable[[str], None],
        clock: Clock,
        keep_shallow: bool,
    ) -> None:
        """`invalidate_token` is called with each token that the server rejects.

        A fetch unshallows a shallow repository unless `keep_shallow` is set, which suits a short-lived checkout.
        """
        self.repo, self.get_credentials, self.invalidate_token = repo, get_credentials, invalidate_token
        self.clock, self._keep_shallow = clock, keep_shallow
        self.timeout_seconds: float = REMOTE_TIMEOUT_SECONDS
        self._remaining_depths = list(SHALLOW_FETCH_DEPTHS) if keep_shallow else []
        self._fetched_refspecs: set[str] = set()
        """The refspecs that have been fetched at the current depth."""

    def run_git(self, *args: str) -> tuple[bool, str]:
        """Run git with credentials, and return whether it succeeded and its combined stdout and stderr.

        If the server rejects the token and a different one is available, run the command once more.
        """
        credentials = self.get_credentials()
        succeeded, output = self._run_git_with_credentials(credentials, *args)
        if credentials and not succeeded and _UNAUTHORIZED_PATTERN.search(output):
            self.invalidate_token(credentials[1])
            if (renewed_credentials := self.get_credentials()) != credentials:
                return self._run_git_with_credentials(renewed_credentials, *args)
        return succeeded, output

    def _run_git_with_credentials(self, credentials: tuple[str, str] | None, *args: str) -> tuple[bool, str]:
        env = self.repo.env | {"GIT_TERMINAL_PROMPT": "0"}
        if credentials:
            server_url, token = credentials
            header = "Authorization: basic " + base64.b64encode(f"x-access-token:{token}".encode()).decode()
            # The environment keeps the token out of files and process listings.
            # The empty value resets any extra headers that are already configured.
            for value in ("", header):
                config_count = int(env.get("GIT_CONFIG_COUNT") or 0)
                env |= {
                    f"GIT_CONFIG_KEY_{config_count}": f"http.{server_url}/.extraheader",
                    f"GIT_CONFIG_VALUE_{config_count}": value,
                }
                env["GIT_CONFIG_COUNT"] = str(config_count + 1)
        with _logger.log_duration("git %s", " ".join(args)):
            exit_code, stdout, stderr = Git(self.repo.root).execute(
                ["git", *self.repo.git_options, *args],
                env=env,
                with_extended_output=True,
                with_exceptions=False,
                stdout_as_string=True,
                kill_after_timeout=self.timeout_seconds,
            )
        if exit_code:
            _logger.debug("git %s exited with %d: %s", args[0], exit_code, stderr)
        return exit_code == 0, f"{stdout!s}\n{stderr}".strip()

    def fetch_branches(self, pattern: str, should_retry: bool = True, has_matching_branches: bool = False) -> None:
        """Fetch only the branches that match `pattern`, retrying transient errors if `should_retry`.

        The pattern `zoo/*` omits the transcript branches.
        Pass `has_matching_branches` if at least one branch is known to match.
        """
        # A depth option fails if no ref matches, which adding HEAD prevents. But with HEAD, git skips the branches that
        # have not moved, so it is added only when necessary.
        depth_args = [] if has_matching_branches else ["HEAD"]
        refspec = f"+{HEADS_PREFIX}{pattern}:{TRACKING_PREFIX}{pattern}"
        if not self._fetch_refspec(refspec, "--prune", should_retry, depth_args):
            raise ZooError(f"Could not fetch from origin: it has no branch {pattern}.")

    def fetch_single_branch(self, branch: str, ref: str) -> bool:
        """Fetch `branch` into `ref`, leaving its remote-tracking branch unchanged. Return False if there is none."""
        if "*" in branch:
            return False
        return self._fetch_refspec(f"+{HEADS_PREFIX}{branch}:{ref}", "--refmap=", should_retry=True, depth_args=[])

    def find_default_branch(self) -> str | None:
        _, output = self.run_git("ls-remote", "--symref", "origin", "HEAD")
        return match[1] if (match := re.search(rf"^ref: {HEADS_PREFIX}(.+)\tHEAD$", output, re.M)) else None

    def _fetch_refspec(self, refspec: str, option: str, should_retry: bool, depth_args: list[str]) -> bool:
        """Fetch `refspec`, with `depth_args` if the depth changes. Return False if it names a missing branch."""
        delays = iter(REMOTE_RETRY_DELAYS_SECONDS if should_retry else ())
        while True:
            fetch_args = [refspec]
            if refspec.startswith(f"+{HEADS_PREFIX}zoo/*:"):
                fetch_args.insert(0, f"^{HEADS_PREFIX}{TRANSCRIPT_BRANCH_PREFIX}*")
            if self.repo.shallow_commits is not None and refspec not in self._fetched_refspecs:
                fetch_args += [*self._get_depth_options(), *depth_args]
            succeeded, output = self.run_git("fetch", *QUIET_FETCH_OPTIONS, option, "origin", *fetch_args)
            if succeeded:
                self._fetched_refspecs.add(refspec)
                return True
            if "*" not in refspec and re.search(rf"couldn't find remote ref {HEADS_PREFIX}|invalid refspec", output):
                return False
            delay = next(delays, None)
            if delay is None or not (TRANSIENT_ERROR_PATTERN.search(output) or "cannot lock ref" in output):
                is_unauthorized = _UNAUTHORIZED_PATTERN.search(output)
                remedy = _TOKEN_REMEDY if is_unauthorized else "Check the network and your access."
                raise ZooError(f"Could not fetch from origin: {output}\n{remedy}")
            _logger.debug("Retrying the fetch of %s in %s s", refspec, delay)
            self.clock.sleep(delay)
            # Git holds a ref lock only briefly, so one that remains after the delay was left by a killed process.
            for lock_path in map(Path, _RUN_REF_LOCK_PATTERN.findall(output)):
                lock_path.unlink(missing_ok=True)

    def _get_depth_options(self) -> list[str]:
        if self._remaining_depths:
            return [f"--depth={self._remaining_depths[0]}"]
        # A job's checkout can be configured to follow no tags, and can have its own version of a tag.
        return ["--unshallow", "--tags", "--force"] if self._keep_shallow else ["--unshallow"]

    @property
    def has_unfetched_history(self) -> bool:
        """True if the repository is being kept shallow, so that `deepen_history` can fetch more."""
        return bool(self._remaining_depths) and self.repo.shallow_commits is not None

    def deepen_history(self, pattern: str, unshallow: bool) -> None:
        """Fetch the branches that match `pattern` at the next depth, or with their full history if `unshallow`."""
        previous_depths = self._remaining_depths
        self._remaining_depths = [] if unshallow else previous_depths[1:]
        self._fetched_refspecs = set()
        try:
            self.fetch_branches(pattern, has_matching_branches=not unshallow)
        except ZooError:
            self._remaining_depths = previous_depths
            raise

    def list_branches(self, pattern: str) -> list[str]:
        """Return the names of origin's branches that match `pattern`, or an empty list if origin is unreachable."""
        _, output = self.run_git("ls-remote", "--heads", "origin", HEADS_PREFIX + pattern)
        return re.findall(rf"^\w+\t{HEADS_PREFIX}(.+)", output, re.M)

    def push_branches(self, updates: Mapping[str, tuple[str | None, str]], use_lease: bool = True) -> tuple[bool, str]:
        """Push `updates` atomically, and return whether that succeeded and git's output.

        `updates` maps each branch to its expected id on origin (None if it must not exist) and its new id (empty to
        delete it). Without `use_lease`, the expected ids are ignored and a branch can only be fast-forwarded.
        """
        leases = [
            f"--force-with-lease={HEADS_PREFIX}{branch}:{old_oid or ''}"
            for branch, (old_oid, _) in updates.items()
            if use_lease
        ]
        refspecs = [f"{new_oid}:{HEADS_PREFIX}{branch}" for branch, (_, new_oid) in updates.items()]
        options = ("--atomic", "--porcelain", "--no-follow-tags", "--recurse-submodules=no", "--signed=false")
        return self.run_git("push", *options, *leases, "origin", *refspecs)
