"""The tools of the `file_write` capability, and the `report` tool."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from msgspec import Struct

from gitflow_zoo.agents.providers.base import JsonObject, ToolDefinition
from gitflow_zoo.agents.tools.base import Tool, define_tool, sanitize_tool_name
from gitflow_zoo.agents.tools.path_policy import (
    get_single_file_path,
    get_workspace_relative_path,
    read_base_version,
    read_file_bytes,
    resolve_writable_path,
)
from gitflow_zoo.agents.tools.schema import embed_content_schema
from gitflow_zoo.agents.tools.serialization import reindent_json_text, serialize_content
from gitflow_zoo.agents.tools.text_edit import find_replacements
from gitflow_zoo.core.text_file import TextFile
from gitflow_zoo.core.values import NoteAnswer
from gitflow_zoo.errors import TaskError
from gitflow_zoo.execution.job import Job
from gitflow_zoo.execution.review_notes import ReportedAnswer, build_note_answers, get_open_note_numbers
from gitflow_zoo.spec.parsing.decoding import ContentError

JSON_SUFFIXES, YAML_SUFFIXES = (".json", ".jsonc"), (".yaml", ".yml")
SUMMARY_PROPERTY_SCHEMA = {
    "type": "string",
    "description": "For the reviewer: a short title line, then what you made, why, and what to check.",
}


class CreateFileArguments(Struct):
    """Write a whole text file among the outputs."""

    path: str
    content: str


class EditFileArguments(Struct):
    """Replace the text `old` with `new` in an output. `old` must match exactly, without line numbers, and only once
    unless `everywhere`."""

    path: str
    old: str
    new: str
    everywhere: bool = False


class DeleteFileArguments(Struct):
    """Delete a file among the outputs."""

    path: str


class ReportArguments(Struct):
    """Close a revision, in the same turn as its last edit: a summary for the reviewer, and for each open note how
    it was done or why it was declined. Set `unchanged` if the outputs are right as they are."""

    summary: str = ""
    answers: list[ReportedAnswer] = []
    unchanged: bool = False


def get_write_tool_name(artifact: str) -> str:
    return sanitize_tool_name(f"write_{artifact}")


class OutputTools:
    """Writes the outputs of one attempt, and records the writes, the summary and the answers to notes."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._reported_answers: list[ReportedAnswer] = []
        self._deleted_files: set[Path] = set()
        self.write_count = 0
        self.written_artifacts: set[str] = set()
        """The names of the artifacts that were written completely by their `write_` tools."""
        self.summary = ""
        self.last_report: ReportArguments | None = None

    @property
    def answers(self) -> tuple[NoteAnswer, ...]:
        return build_note_answers(
            get_open_note_numbers(self._job.notes, self._job.answered_note_count), self._reported_answers
        )

    def build_tools(self) -> list[Tool]:
        """Return the tools. Their definitions contain no path, so all items and rounds of a stage share a cache."""
        tools = []
        if "file_write" in self._job.stage.requires and self._job.outputs:
            paths = {name: get_single_file_path(binding) for name, binding in self._job.outputs.items()}
            tools += [self._build_write_tool(name, path) for name, path in paths.items() if path]
            tools.append(define_tool("edit_file", EditFileArguments, self._edit_file))
            if not all(paths.values()):
                tools += [
                    define_tool("create_file", CreateFileArguments, self._create_file),
                    define_tool("delete_file", DeleteFileArguments, self._delete_file),
                ]
        return [*tools, define_tool("report", ReportArguments, self._record_report)]

    def _build_write_tool(self, name: str, path: str) -> Tool:
        artifact = self._job.outputs[name].artifact
        is_json = artifact.schema is not None or path.lower().endswith(".json")
        content_schema, definitions = embed_content_schema(artifact.schema) if is_json else ({"type": "string"}, {})
        schema = {
            "type": "object",
            "properties": {"content": content_schema, "summary": SUMMARY_PROPERTY_SCHEMA},
            "required": ["content"],
        }
        content_description = "the JSON value itself, not a string that holds it" if is_json else "its text"
        description = f"Write the whole output `{name}`. `content` is {content_description}."
        if is_json and path.lower().endswith(YAML_SUFFIXES):
            description += " It is saved as YAML, without comments. edit_file keeps them."
        elif is_json and artifact.schema is None:
            description += " Only a file with comments may be given as its text."
        definition = ToolDefinition(get_write_tool_name(name), description, schema | definitions)
        return Tool(definition, partial(self._write_artifact, name, path, is_json), accepts_json_text=True)

    def _write_artifact(self, name: str, path: str, is_json: bool, arguments: JsonObject) -> str:
        if "content" not in arguments or not (is_json or isinstance(arguments["content"], str)):
            raise TaskError(f"`content` must be the whole file, as {'a JSON value' if is_json else 'a string'}.")
        if is_json:
            schema, is_yaml = self._job.outputs[name].artifact.schema, path.lower().endswith(YAML_SUFFIXES)
            file, previous_version = self._read_previous_version(path)
            existing_text = previous_version.text if previous_version else ""
            text = serialize_content(arguments["content"], schema, is_yaml=is_yaml, existing_text=existing_text)
            is_unicode = previous_version and previous_version.codec.startswith("utf")  # JSON and YAML require that.
            self._save_text(file, text, previous_version if is_unicode else None)
        else:
            self._create_file(CreateFileArguments(path, arguments["content"]))
        self.written_artifacts.add(name)
        if isinstance(summary := arguments.get("summary"), str) and summary.strip() not in self.summary:
            self.summary = f"{self.summary}\n\n{summary.strip()}".strip()
        return f"Wrote {path}."

    def _create_file(self, arguments: CreateFileArguments) -> str:
        file, previous_version = self._read_previous_version(arguments.path)
        text = arguments.content
        if previous_version and file.name.lower().endswith(JSON_SUFFIXES):
            text = reindent_json_text(text, previous_version.text)
        self._save_text(file, text, previous_version)
        return f"Wrote {arguments.path}."

    def _edit_file(self, arguments: EditFileArguments) -> str:
        file = resolve_writable_path(self._job, arguments.path)
        if not file.is_file():
            raise TaskError(f"{arguments.path} does not exist yet. Write it whole.")
        if (text_file := self._decode_file(file, read_file_bytes(file))) is None:
            raise TaskError(f"{arguments.path} is binary, so it cannot be edited.")
        try:
            replacements = find_replacements(
                text_file.text, arguments.old, arguments.new, everywhere=arguments.everywhere, secrets=self._job.secrets
            )
        except TaskError as error:
            raise TaskError(f"{arguments.path}: {error}") from None
        with self._convert_encoding_errors(file):
            self._save_bytes(file, text_file.apply_replacements(replacements))
        return f"Edited {arguments.path}."

    def _delete_file(self, arguments: DeleteFileArguments) -> str:
        file = resolve_writable_path(self._job, arguments.path)
        if (self._job.workspace / arguments.path).is_symlink():
            raise TaskError(f"{arguments.path} is a link, which no output may change.")
        if not file.is_file():
            raise TaskError(f"{arguments.path} is not a file. To delete a directory, delete each file in it.")
        file.unlink()
        self._deleted_files.add(file)
        self.write_count += 1
        return f"Deleted {arguments.path}."

    def _record_report(self, arguments: ReportArguments) -> str:
        self.last_report = arguments
        self.summary = arguments.summary.strip() or self.summary
        self._reported_answers += arguments.answers
        return "Noted."

    def _read_previous_version(self, path: str) -> tuple[Path, TextFile | None]:
        """Return the file at the output `path`, and the version whose format a rewrite keeps, if there is one."""
        file, data = resolve_writable_path(self._job, path), None
        if file.is_file():
            data = read_file_bytes(file)
        elif file not in self._deleted_files:
            # The workspace starts without the base's version of an output.
            data = read_base_version(self._job, file)
        return file, self._decode_file(file, data) if data else None

    def _decode_file(self, file: Path, data: bytes) -> TextFile | None:
        return TextFile.from_bytes(data, lambda: read_base_version(self._job, file))

    def _save_text(self, file: Path, text: str, previous_version: TextFile | None) -> None:
        with self._convert_encoding_errors(file):
            self._save_bytes(file, previous_version.rewrite_text(text) if previous_version else text.encode())

    def _save_bytes(self, file: Path, data: bytes) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        self.write_count += 1

    @contextmanager
    def _convert_encoding_errors(self, file: Path) -> Iterator[None]:
        try:
            yield
        except ContentError as error:
            path = get_workspace_relative_path(self._job, file)
            raise TaskError(f"{path} {error}. Nothing was written. Use an escape or another character.") from None
