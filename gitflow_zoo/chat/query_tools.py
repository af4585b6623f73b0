"""The chat's read-only tools for runs and their artifacts."""

import json
from typing import Annotated

from msgspec import Meta, Struct

from gitflow_zoo.agents.tools.base import Tool, define_tool
from gitflow_zoo.api import Zoo
from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.parsing.file_content import decode_file_content, normalize_line_endings
from gitflow_zoo.views import terminal
from gitflow_zoo.views.escaping import sanitize_text
from gitflow_zoo.views.formatting import RUN_STATUS_LABELS, format_count, format_timestamp

PAGE_CHARACTERS = 20_000
PageNumber = Annotated[int, Meta(ge=1)]


class ListRunsArguments(Struct):
    """List the runs, of one spec or of all, newest first."""

    spec: str = ""
    page: PageNumber = 1


class ReadRunArguments(Struct):
    """A run's params, cost, tasks and artifacts, and what it is waiting for."""

    run: str
    page: PageNumber = 1


class ReadArtifactArguments(Struct):
    """Read the newest version of a run's artifact. If it has several files they are listed, and `path` picks one."""

    run: str
    artifact: str
    path: str = ""
    page: PageNumber = 1


class RunQueryTools:
    """Lists and reads runs. `program_name` is the command with which the user invokes zoo."""

    def __init__(self, zoo: Zoo, program_name: str) -> None:
        self._zoo, self._program_name = zoo, program_name

    def build_tools(self) -> list[Tool]:
        return [
            define_tool("list_runs", ListRunsArguments, self._list_runs),
            define_tool(
                "read_run", ReadRunArguments, lambda arguments: self.describe_run(arguments.run, arguments.page)
            ),
            define_tool("read_artifact", ReadArtifactArguments, self._read_artifact_page),
        ]

    def describe_run(self, run: str, page: int = 1) -> str:
        """Return one page of the status, spec and params of `run`."""
        state = self._zoo.read(run)
        params = json.dumps(state.plan.params, ensure_ascii=False)
        status = sanitize_text(terminal.render_run_status(state, self._program_name))
        return _format_page(f"{status}\n\nSpec: {state.workflow.id}\nParams: {params}", page)

    def _list_runs(self, arguments: ListRunsArguments) -> str:
        rows = [
            f"{run.id} · {run.spec} · {RUN_STATUS_LABELS.get(run.status, run.status)} · {format_timestamp(run.updated)}"
            for run in self._zoo.runs(fetch=True)
            if arguments.spec in ("", run.spec)
        ]
        return _format_page("\n".join(rows) or "There are none.", arguments.page)

    def _read_artifact_page(self, arguments: ReadArtifactArguments) -> str:
        return _format_page(self._read_artifact(arguments), arguments.page)

    def _read_artifact(self, arguments: ReadArtifactArguments) -> str:
        files = {file.path: file for file in self._zoo.files(arguments.run, arguments.artifact)}
        if not arguments.path and len(files) != 1:
            return "\n".join([f"It has {format_count(len(files), 'file')}:", *files])
        path = arguments.path or next(iter(files))
        if path not in files:
            raise Refused(f"{arguments.artifact} has no file {path}. Leave `path` out to see what it has.")
        if (text := decode_file_content(files[path].read()).text) is None:
            raise Refused(f"{path} is not text. `{self._program_name} export {arguments.run} out` copies it out.")
        return normalize_line_endings(text)


def _format_page(text: str, page: int) -> str:
    page_count = max(1, -(-len(text) // PAGE_CHARACTERS))
    if page > page_count:
        raise Refused(f"It has only {format_count(page_count, 'page')}.")
    footer = f"\n[Page {page} of {page_count}.]" if page_count > 1 else ""
    return text[(page - 1) * PAGE_CHARACTERS : page * PAGE_CHARACTERS] + footer
