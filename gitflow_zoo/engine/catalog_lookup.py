"""Lookup of `zoo.yml`, and availability checks for the agents that it defines."""

import os
from collections.abc import Mapping
from pathlib import Path

from gitflow_zoo.engine.tasks.agent_requirements import describe_missing_requirement
from gitflow_zoo.errors import Refused
from gitflow_zoo.git.store import GitStore
from gitflow_zoo.git.trees import get_entry_oid, is_directory_entry
from gitflow_zoo.spec.agent_catalog import CATALOG_FILENAME
from gitflow_zoo.spec.agent_config import Agent


def resolve_catalog_directory(store: GitStore) -> Path:
    """Return the directory to load `zoo.yml` from.

    This is the repository root or, in a bare repository, a cache directory with a copy of the file at `HEAD`.
    """
    head = store.objects.resolve_commit("HEAD") if store.repo.is_bare else None
    entry = store.trees.get_entry(store.trees.get_commit_tree(head), CATALOG_FILENAME) if head else ""
    if not entry or is_directory_entry(entry):
        return store.repo.root
    directory = store.repo.ensure_state_directory() / f"settings.{get_entry_oid(entry)}"
    if not (directory / CATALOG_FILENAME).exists():
        store.repo.ensure_state_directory(directory.name)
        temporary_path = directory / os.urandom(6).hex()
        temporary_path.write_bytes(store.trees.read_content(entry))
        temporary_path.rename(directory / CATALOG_FILENAME)
    return directory


def require_agent_available(
    role: str, agent: Agent, environ: Mapping[str, str], is_shared_repository: bool = False
) -> None:
    """Raise `Refused` if `agent` needs a secret that `environ` lacks, or a package that is not installed."""
    if reason := describe_missing_requirement(agent, environ, is_shared_repository=is_shared_repository):
        raise Refused(f"The role {role} has no available agent: {reason}.")
