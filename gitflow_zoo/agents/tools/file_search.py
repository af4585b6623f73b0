"""The tools `list_files` and `search_files`.

They run in a child process, because nothing else can interrupt a pattern that backtracks or exhausts the memory.
"""

import asyncio
import os
import pickle
import signal
import sys
from contextlib import suppress
from functools import partial
from subprocess import PIPE
from typing import Annotated

from msgspec import Meta, Struct

from gitflow_zoo.agents.tools.base import Tool, define_tool
from gitflow_zoo.agents.tools.path_policy import get_workspace_relative_path, resolve_readable_path
from gitflow_zoo.agents.tools.search_request import LineQuery, SearchRequest
from gitflow_zoo.errors import TaskError
from gitflow_zoo.execution.job import Job

SEARCH_TIMEOUT_SECONDS = 30.0
_WORKER_MODULE = "gitflow_zoo.agents.tools.search_worker"


class ListFilesArguments(Struct):
    """List the files under the directory `path`, without those that .gitignore excludes unless `include_ignored`.
    `glob` selects files by name, as in `*.{js,ts}` or `!*.lock`, or by their path below `path`, as in `src/**/*.py`."""

    path: str = "."
    glob: str = ""
    include_ignored: bool = False


class SearchFilesArguments(Struct):
    """Find the lines that match `pattern`, a Perl-style regular expression, in the text file or under the directory
    `path`. `context` is the number of lines to show before and after each. `glob` and `include_ignored` select files
    as in list_files."""

    pattern: str
    path: str = "."
    glob: str = ""
    ignore_case: bool = False
    context: Annotated[int, Meta(ge=0, le=100)] = 0
    include_ignored: bool = False


def build_search_tools(job: Job) -> list[Tool]:
    return [
        define_tool("list_files", ListFilesArguments, partial(_run_search, job)),
        define_tool("search_files", SearchFilesArguments, partial(_run_search, job)),
    ]


async def _run_search(job: Job, arguments: ListFilesArguments | SearchFilesArguments) -> str:
    target, query = resolve_readable_path(job, arguments.path), None
    if isinstance(arguments, SearchFilesArguments):
        if not target.exists():
            raise TaskError(f"{arguments.path} does not exist. list_files shows what there is.")
        query = LineQuery(arguments.pattern, arguments.ignore_case, arguments.context, job.secrets)
    elif not target.is_dir():
        raise TaskError(f"{arguments.path} is not a directory.")
    bindings = (*job.inputs.values(), *job.outputs.values())
    request = SearchRequest(
        root=os.path.realpath(job.workspace),
        path=get_workspace_relative_path(job, target) + "/" * target.is_dir(),
        glob=arguments.glob,
        include_ignored=arguments.include_ignored,
        declared_paths=[*job.file_params.values(), *(path for binding in bindings for path in binding.paths)],
        query=query,
        timeout_seconds=SEARCH_TIMEOUT_SECONDS,
    )
    return await _run_worker(request)


async def _run_worker(request: SearchRequest) -> str:
    # `-P` keeps the current directory out of the module path.
    command = sys.executable, "-P", "-X", "utf8", "-m", _WORKER_MODULE
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=PIPE, process_group=0)
    try:
        # The request is pickled because a path need not be valid UTF-8.
        stdout, stderr = await process.communicate(pickle.dumps(request))
    finally:
        if process.returncode != 0:
            with suppress(ProcessLookupError, PermissionError):  # macOS reports EPERM for a group of zombies.
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode == -signal.SIGALRM:
        raise TaskError(
            f"The search timed out after {request.timeout_seconds:g} s. Simplify the pattern, or narrow `path`."
        )
    if process.returncode:
        last_line = stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise TaskError(last_line or f"The search exited with status {process.returncode}. Simplify the pattern.")
    return stdout.decode()
