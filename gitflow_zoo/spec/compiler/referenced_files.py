"""Loading of the prompt and schema files that a spec references."""

import posixpath
from pathlib import Path
from typing import Any

from gitflow_zoo.spec.artifact_paths import SPEC_SUFFIXES
from gitflow_zoo.spec.diagnostics import Diagnostic, DiagnosticReport, SpecError, quote_value
from gitflow_zoo.spec.parsing.decoding import ContentError, decode_unicode_document, parse_strict_json
from gitflow_zoo.spec.parsing.field_types import JsonValueType
from gitflow_zoo.spec.parsing.yaml_document import MAX_SPEC_BYTES, YamlNode, parse_yaml, read_spec_file


class ReferencedFileReader:
    """Reads files relative to a spec's directory, and records their contents in `files`, after the spec's own."""

    def __init__(self, spec_path: Path, spec_data: bytes, report: DiagnosticReport) -> None:
        self.files = {spec_path.name: spec_data}
        self.spec_path = spec_path
        self.used_spec_paths: list[Path] = []
        """The specs that the stages use, directly or not."""
        self._report = report
        self._text_cache: dict[str, str] = {}
        self._total_bytes = len(spec_data)

    def create_file_report(self, path: str) -> DiagnosticReport:
        """Return a report for the file at `path` that shares its list of diagnostics with the spec's report."""
        report = DiagnosticReport(posixpath.normpath(posixpath.join(posixpath.dirname(self._report.file), path)))
        report.diagnostics = self._report.diagnostics
        return report

    def load_text(self, path: str, location: YamlNode) -> str | None:
        """Return the text of the file at `path`. If it cannot be read, report that at `location` and return None."""
        normalized_path = posixpath.normpath(path)
        try:
            if normalized_path not in self._text_cache:
                self.files[normalized_path] = self._read_relative_file(normalized_path)
                self._text_cache[normalized_path] = decode_unicode_document(self.files[normalized_path])
        except ContentError as error:
            self._report.add_error(location, f"{quote_value(path)}, relative to the spec's directory: {error}")
            return None
        # The workflow stores one copy per reference, as for a YAML alias, so every reference counts toward the limit.
        self._total_bytes += len(self.files[normalized_path])
        if self._total_bytes > 10 * MAX_SPEC_BYTES:
            raise self._report.build_fatal_error(
                location.line,
                location.column,
                "larger than 50 MB with its referenced files inlined; use fewer or smaller references",
            )
        return self._text_cache[normalized_path]

    def load_json_value(self, path: str, location: YamlNode) -> Any:
        """Return the value in the JSON or YAML file at `path`. If it has none, report an error and return None."""
        text = self.load_text(path, location)
        if text is None:
            return None
        report = self.create_file_report(path)
        try:
            value = (
                JsonValueType().parse_node(parse_yaml(text, report), report)
                if path.lower().endswith(SPEC_SUFFIXES)
                else parse_strict_json(text)
            )
        except SpecError as error:
            report.diagnostics[:] = error.diagnostics
        except ContentError as error:
            report.diagnostics.append(Diagnostic(report.file, error.line or 1, error.column or 1, str(error)))
        else:
            if value is None:
                self._report.add_error(location, f"{quote_value(path)} is empty; write a schema in it")
            return value
        return None

    def _read_relative_file(self, normalized_path: str) -> bytes:
        if posixpath.isabs(normalized_path):
            raise ContentError("an absolute path works on one machine only; make it relative")
        return read_spec_file(self.spec_path.parent / normalized_path)
