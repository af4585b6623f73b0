"""Completes a shallow checkout's history when a stage first runs git, so that other stages never wait for the fetch.

The checkout's configuration includes a named pipe. Git reads its configuration before any ref or commit, and blocks on
the pipe until the engine has opened and closed the other end. It then reads an empty file.
"""

import contextlib
import json
import os
import threading
from collections.abc import Callable, Iterator

from gitflow_zoo.git.private_repository import GIT_CONFIG
from gitflow_zoo.workspace.base import GitHistoryFiles, Workspace
from gitflow_zoo.workspace.filesystem import remove_path

POLL_INTERVAL_SECONDS = 0.02
_PIPE_NAME = "history-request"


def build_trigger_config(workspace: Workspace) -> GitHistoryFiles:
    """Return the `config` file that includes the pipe. Git ignores the include while the pipe does not exist."""
    quoted_path = json.dumps(str(workspace.scratch_directory / _PIPE_NAME), ensure_ascii=False)
    return {"config": GIT_CONFIG + os.fsencode(f"[include]\n\tpath = {quoted_path}\n")}


@contextlib.contextmanager
def provide_history_on_demand(
    workspace: Workspace, load_history: Callable[[], GitHistoryFiles], stop_stage: Callable[[], None]
) -> Iterator[None]:
    """During the block, pause the first git command in `workspace` until it has the files from `load_history`.

    The callbacks run on another thread. After an error, git stays paused so that it never reads an incomplete history,
    `stop_stage` is called, and the error is raised when the block exits.
    """
    # The stage can replace anything in its scratch directory, so the engine opens a second link to the pipe.
    engine_path, stage_path = workspace.container_directory / _PIPE_NAME, workspace.scratch_directory / _PIPE_NAME
    exit_event, errors = threading.Event(), list[Exception]()

    def serve_readers() -> None:
        has_history = False
        # A reader that found the pipe just before its removal must also be released, so polling continues.
        while not exit_event.wait(POLL_INTERVAL_SECONDS):
            try:
                descriptor = os.open(engine_path, os.O_WRONLY | os.O_NONBLOCK)
            except OSError:  # The pipe has no reader.
                continue
            try:
                if not has_history:
                    _install_history(workspace, load_history())
                    has_history = True
            except Exception as error:
                errors.append(error)
                stop_stage()
                exit_event.wait()
            os.close(descriptor)

    remove_path(engine_path)
    remove_path(stage_path)
    os.mkfifo(engine_path, 0o600)
    os.link(engine_path, stage_path)
    (thread := threading.Thread(target=serve_readers, daemon=True)).start()
    try:
        yield
    finally:
        exit_event.set()
        thread.join()
        with contextlib.suppress(OSError):
            _replace_file(workspace, f"task/scratch/{_PIPE_NAME}", None)
        remove_path(engine_path)
    if errors:
        raise errors[0]


def _install_history(workspace: Workspace, history_files: GitHistoryFiles) -> None:
    for name, content in {"shallow": None, **history_files}.items():
        _replace_file(workspace, f"task/work/.git/{name}", content)
    _replace_file(workspace, f"task/scratch/{_PIPE_NAME}", None)


def _replace_file(workspace: Workspace, path: str, content: bytes | None) -> None:
    """Replace `path`, relative to the container, with `content`, or delete it if that is None.

    The stage is running, so no symbolic link is followed.
    """
    *directories, name = path.split("/")
    with contextlib.ExitStack() as stack:
        parent_fd = None
        for directory in (str(workspace.container_directory), *directories):
            parent_fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent_fd)
            stack.callback(os.close, parent_fd)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=parent_fd)
        if content is not None:
            with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent_fd), "wb") as file:
                file.write(content)
