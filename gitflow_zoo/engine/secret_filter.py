"""Detection and masking of a workflow's secrets in user input. Workers do the same for task outputs."""

from collections.abc import Mapping
from functools import cached_property

from gitflow_zoo.core.redaction import collect_secret_values, has_secret, redact_secrets
from gitflow_zoo.core.values import TreeEntry
from gitflow_zoo.engine.catalog_lookup import resolve_catalog_directory
from gitflow_zoo.errors import Refused
from gitflow_zoo.git.store import GitStore
from gitflow_zoo.git.trees import FILE_MODE
from gitflow_zoo.log import register_secrets
from gitflow_zoo.spec.agent_catalog import load_catalog
from gitflow_zoo.spec.model import Workflow


class SecretFilter:
    """Masks or rejects content that contains the value of one of a workflow's secrets."""

    def __init__(self, store: GitStore, workflow: Workflow) -> None:
        self.workflow, self._store = workflow, store

    @cached_property
    def secret_values(self) -> tuple[str, ...]:
        catalog = load_catalog(resolve_catalog_directory(self._store))
        secret_values = collect_secret_values(self.workflow, catalog, self._store.repo.user_env)
        register_secrets(secret_values)
        return secret_values

    def mask_text(self, text: str) -> str:
        return redact_secrets(text, self.secret_values) if text else text

    def has_secret(self, content: bytes) -> bool:
        return has_secret(content, self.secret_values)

    def validate_params(self, params: Mapping[str, object]) -> None:
        """Raise `Refused` if a string in `params` contains a secret."""
        for name, value in params.items():
            if isinstance(value, str) and self.has_secret(value.encode()):
                raise Refused(
                    f"The param {name} contains a secret, and params are stored. Declare it in `secrets` instead."
                )

    def write_checked_blob(self, display_name: object, content: bytes, mode: str = FILE_MODE) -> TreeEntry:
        """Write a user's file as a blob. Raise `Refused`, naming `display_name`, if `content` contains a secret."""
        if self.has_secret(content):
            raise Refused(f"{display_name} contains a secret, and would be stored. Remove the secret.")
        return self._store.trees.write_blob(content, mode)
