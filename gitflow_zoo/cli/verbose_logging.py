"""The log output of `zoo --verbose`."""

import contextlib
import logging
from collections.abc import Iterator

from gitflow_zoo.cli import console
from gitflow_zoo.log import ROOT_LOGGER_NAME
from gitflow_zoo.views.escaping import sanitize_line

MAX_LOG_LINE_CHARACTERS = 2_000


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A record can hold a path or a branch name from a user, which must stay text in a terminal and a job's log.
        console.print_stderr(sanitize_line(self.format(record), MAX_LOG_LINE_CHARACTERS))


@contextlib.contextmanager
def log_to_stderr() -> Iterator[None]:
    """Print zoo's debug messages during the block. Libraries' messages stay off, because they are not masked."""
    logger, handler = logging.getLogger(ROOT_LOGGER_NAME), _StderrHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s.%(msecs)03d %(name)s: %(message)s", "%H:%M:%S"))
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.setLevel(logging.NOTSET)
        logger.removeHandler(handler)
