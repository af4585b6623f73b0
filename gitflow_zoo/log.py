"""Debug logging through the standard `logging` module, with secrets masked.

Log ids, paths, commands and timings. Never log a prompt, an output, a comment or an environment.
"""

import contextlib
import os
import sys
import time
from collections.abc import Iterable, Iterator
lazy import logging

lazy from gitflow_zoo.core.redaction import TOKEN_VARIABLE_NAMES, redact_secrets, redact_url_credentials

ROOT_LOGGER_NAME = "gitflow_zoo"

_registered_secrets: set[str] = set()


class DebugLogger:
    """The `logging.Logger` called `name`, restricted to debug messages, which it masks before any handler sees them."""

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def is_enabled(self) -> bool:
        # Importing `logging` would slow every command down, and no handler can exist before something has imported it.
        return "logging" in sys.modules and logging.getLogger(self._name).isEnabledFor(logging.DEBUG)

    def debug(self, message: str, *args: object) -> None:
        """Log `message % args`."""
        if self.is_enabled:
            logging.getLogger(self._name).debug("%s", mask_known_secrets(message % args), stacklevel=2)

    @contextlib.contextmanager
    def log_duration(self, message: str, *args: object) -> Iterator[None]:
        """Log `message % args` when the block exits, with its duration and the type of any exception."""
        start_time, result = time.perf_counter(), "took"
        try:
            yield
        except BaseException as error:
            result = f"raised {type(error).__name__} after"
            raise
        finally:
            self.debug(f"{message}: %s %.1f ms", *args, result, (time.perf_counter() - start_time) * 1000)


def register_secrets(values: Iterable[str]) -> None:
    """Mask `values` in every later message of this process. The well-known token variables are always masked."""
    _registered_secrets.update(values)


def mask_known_secrets(text: str) -> str:
    """Mask the registered secrets, the well-known token variables and the credentials in URLs."""
    secrets = _registered_secrets | {os.environ.get(name, "") for name in TOKEN_VARIABLE_NAMES}
    return redact_url_credentials(redact_secrets(text, tuple(sorted(secrets))))
