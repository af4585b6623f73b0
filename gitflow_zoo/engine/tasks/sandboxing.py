"""What the sandboxes of a repository's tasks must protect, and the check that a machine can provide them."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from gitflow_zoo.errors import Refused
from gitflow_zoo.execution.sandbox.policy import PROTECTED_REPOSITORY_VARIABLE, SandboxLayout, SandboxPolicy
from gitflow_zoo.git.repository import GitRepository
from gitflow_zoo.spec.agent_config import Agent
from gitflow_zoo.spec.model import SandboxLevel, Stage, Workflow
from gitflow_zoo.spec.sandbox_levels import find_model_dependent_stages, list_stage_levels
from gitflow_zoo.workspace.pool import WorkspacePool
lazy from gitflow_zoo.execution.sandbox.availability import describe_strict_problem, install_bubblewrap_in_actions

_CREDENTIAL_SETTING_PATTERN = re.compile(r"\.extraheader\n|https?://[^/\s]+@|^credential.*\n!.*password", re.I)
"""Matches a Git setting, as `KEY\\nVALUE`, that contains a credential."""


def build_sandbox_layout(
    repo: GitRepository, workspace_pool: WorkspacePool, environ: Mapping[str, str]
) -> SandboxLayout:
    main_work_trees = [repo.common_dir.parent] if repo.common_dir.name == ".git" else []
    origin_path = repo.root / (repo.origin_url or "").removeprefix("file://")
    repository_paths = {path.resolve() for path in (repo.root, repo.common_dir, *main_work_trees, origin_path)}
    return SandboxLayout(
        repository_root=repo.root,
        git_directory=repo.common_dir,
        repository_paths=tuple(sorted(path for path in repository_paths if path.is_dir() and path != Path("/"))),
        credential_paths=tuple({path.resolve(): None for path in _iter_credential_paths(repo, environ)}),
        workspaces_directory=workspace_pool.user_directory,
        history_directory=workspace_pool.history_directory,
        environ=environ,
    )


def _iter_credential_paths(repo: GitRepository, environ: Mapping[str, str]) -> Iterator[Path]:
    """Yield the paths from which the engine, git or gh may get a forge's token, whether or not they exist."""
    home = Path(environ.get("HOME") or "/")
    config_home = Path(environ.get("XDG_CONFIG_HOME") or home / ".config")
    yield from (
        repo.common_dir / "zoo/env",
        home / ".git-credentials",
        home / ".netrc",
        config_home / "git/credentials",
    )
    yield from (
        home / ".git-credential-cache",
        Path(environ.get("XDG_CACHE_HOME") or home / ".cache", "git/credential"),
    )
    yield from (Path(environ.get("GH_CONFIG_DIR") or config_home / "gh"), home / ".config/gh")
    # `zoo serve` removes the App's key from `environ`. The variable holds either the key or its path.
    for key_path in filter(None, (variables.get("ZOO_APP_KEY", "").strip() for variables in (environ, os.environ))):
        yield from [Path(os.path.expanduser(key_path))] * ("-----BEGIN" not in key_path)
    settings = [f"{key}\n{value}" for key, value in repo.config.items()]
    if not any(
        setting.startswith("credential.") or _CREDENTIAL_SETTING_PATTERN.search(setting) for setting in settings
    ):
        return
    fields = repo.run_git("config", "--list", "--show-origin", "-z").split("\0")
    for origin, setting in zip(fields[::2], fields[1::2], strict=False):
        if origin.startswith("file:") and _CREDENTIAL_SETTING_PATTERN.search(setting):
            yield repo.root / origin.removeprefix("file:")
        if match := re.match(r"""credential.*\nstore .*--file[= ]["']?([^"']+)""", setting):
            yield repo.root / re.sub(r"^(~|\$HOME)(?=/)", lambda _: str(home), match[1].strip())


def require_outside_sandbox(repo: GitRepository) -> None:
    """Raise `Refused` if this process is a program of one of the tasks in `repo`."""
    if (protected_path := repo.user_env.get(PROTECTED_REPOSITORY_VARIABLE)) and os.path.realpath(
        protected_path
    ) == os.path.realpath(repo.common_dir):
        raise Refused("A stage cannot start or change a run in the repository that runs it.")


def describe_sandbox_problem(strict_stage_names: Iterable[str], environ: Mapping[str, str]) -> str | None:
    """Return why this machine cannot run the stages `strict_stage_names`, or None if it can."""
    if (name := next(iter(strict_stage_names), None)) is None:
        return None
    install_bubblewrap_in_actions(environ)
    if problem := describe_strict_problem(environ):
        return (
            f"The stage {name} needs the strict sandbox, but {problem}. "
            "To run it with your own files and network in reach instead, give it `sandbox: process`."
        )
    return None


class SandboxResolver:
    """Resolves the sandbox policies of a run's attempts."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._workflow: Workflow | None = None
        self._model_dependent_stages: set[str] = set()

    def resolve_policy(
        self, workflow: Workflow, task_id: str, stage: Stage, agent: Agent | None
    ) -> tuple[SandboxPolicy, dict[str, SandboxLevel]]:
        """Return the policy of a task's command and the levels of its MCP servers. Raise `Refused` if unavailable."""
        if workflow is not self._workflow:
            self._workflow, self._model_dependent_stages = workflow, find_model_dependent_stages(workflow)
        stage_name = task_id.partition("/")[0]
        levels = list_stage_levels(stage, agent, stage_name in self._model_dependent_stages)
        if "strict" in levels.values() and (problem := describe_sandbox_problem([stage_name], self._environ)):
            raise Refused(problem)
        policy = SandboxPolicy(
            level=levels.pop(""),
            network=stage.network + (agent.network if agent else ()),
            mounts=stage.mounts + (agent.mounts if agent else ()),
            has_preparation=stage.prepare is not None,
            model_key_names=agent.secrets + stage.secrets if agent else (),
            settings_location="the stage, or to its agent in zoo.yml" if agent else "the stage",
        )
        return policy, levels
