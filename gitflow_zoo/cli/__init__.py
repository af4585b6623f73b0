"""Entry points of the `zoo` command. This package parses arguments and prints; the engine does the work."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from gitflow_zoo.cli import console
from gitflow_zoo.errors import Refused, ZooError
lazy from gitflow_zoo.cli.group import zoo


def program() -> NoReturn:
    """Run `main` as the console script."""
    if sys.getfilesystemencoding() != "utf-8" and not sys.flags.utf8_mode:
        # Git paths and the values passed to stages are UTF-8 in every locale. UTF-8 mode can only be set at startup.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # Most objects live until the process exits, so cycle collection is rare, and skipped at finalization.
    gc.set_threshold(150_000)
    try:
        main(sys.argv[1:])
    finally:
        gc.freeze()


def main(arguments: Sequence[str]) -> NoReturn:
    """Run the command line `arguments`, flush all output and raise `SystemExit` with the exit code."""
    try:
        with console.configure_standard_streams(), console.exit_stack:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            _dispatch_command(list(arguments))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)
    except (ZooError, OSError) as error:
        console.print_error(error)
        sys.exit(2)
    sys.exit(0)


def _dispatch_command(arguments: list[str]) -> None:
    if sys.platform == "win32":
        raise Refused("zoo needs Linux or macOS. On Windows, run it inside WSL: `wsl --install` sets that up.")
    try:
        "".join(arguments).encode()
    except UnicodeEncodeError:
        raise Refused("An argument is not valid UTF-8. Use a UTF-8 terminal, and save files as UTF-8.") from None

    try:
        os.getcwd()
    except FileNotFoundError:
        raise Refused("The current directory no longer exists. Change to another and try again.") from None

    zoo.run_command_line(arguments)
