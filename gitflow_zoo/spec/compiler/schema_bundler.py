"""Embeds the files that a JSON Schema references, so that the compiled workflow is self-contained."""

import os
import posixpath
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

import jsonschema_rs

from gitflow_zoo.spec.artifact_paths import SPECS_DIRECTORY
from gitflow_zoo.spec.compiler.referenced_files import ReferencedFileReader
from gitflow_zoo.spec.diagnostics import DiagnosticReport, quote_value, truncate_middle
from gitflow_zoo.spec.key_order import KeyOrder
from gitflow_zoo.spec.parsing.yaml_document import YamlNode
from gitflow_zoo.spec.schema_validation import find_schema_error

_REPOSITORY_URI = "file:///repository/"
"""Replaces the repository's path, because a bundled schema is part of fingerprints and must not depend on the clone."""


class SchemaBundler:
    """Bundles and checks the schema of one artifact, and reports its errors at `location`."""

    def __init__(self, file_reader: ReferencedFileReader, location: YamlNode, report: DiagnosticReport) -> None:
        self._file_reader, self._location, self._report = file_reader, location, report
        self._spec_directory = file_reader.spec_path.parent.resolve()
        self._repository_root = _find_repository_root(self._spec_directory)
        self._file_uris_by_id: dict[str, str] = {}
        self._key_order = KeyOrder()

    def bundle_schema(self, schema: Any, path: str) -> Any:
        """Return `schema`, which is in the file at `path`, with the files that it references embedded.

        A schema that references no file is returned unchanged, as the fingerprints of stored runs require.
        """
        if (message := find_schema_error(schema)) and isinstance(schema, dict):
            file_uri = _REPOSITORY_URI + quote(os.path.relpath(self._spec_directory / path, self._repository_root))
            error_count = len(self._report.diagnostics)
            try:
                self._record_document(schema, file_uri)
                bundle = jsonschema_rs.bundle(schema, retriever=self._load_document, base_uri=file_uri)
            except (ValueError, jsonschema_rs.ReferencingError) as error:
                has_reported_cause = len(self._report.diagnostics) > error_count
                message = None if has_reported_cause else f"{truncate_middle(str(error), 240)}; correct it"
            else:
                schema = self._key_order.restore_order(bundle)
                message = find_schema_error(schema)
        if message:
            self._report_error(message.replace(_REPOSITORY_URI, ""))
        return schema

    def _load_document(self, uri: str) -> Any:
        """Return the schema at `uri`. If there is none, report the cause and raise `LookupError`."""
        file_uri = self._resolve_file_uri(uri)
        file = self._convert_to_path(file_uri)
        if file and Path(os.path.realpath(file)).is_relative_to(self._repository_root):
            document = self._file_reader.load_json_value(os.path.relpath(file, self._spec_directory), self._location)
            if document is not None:
                self._record_document(document, file_uri)
                return document
        elif file_uri.startswith("file:"):
            name = quote_value(unquote(posixpath.basename(file_uri)))
            self._report_error(f"a $ref to {name} leads outside the repository; copy that file into it")
        else:
            self._report_error(
                f"{quote_value(uri)} is a URL, and no schema is downloaded; "
                "save it in the repository and reference it by a relative path"
            )
        raise LookupError(uri)

    def _record_document(self, document: Any, file_uri: str) -> None:
        self._key_order.record_document(document)
        if isinstance(document, dict) and isinstance(schema_id := document.get("$id", document.get("id")), str):
            self._file_uris_by_id[urljoin(file_uri, schema_id)] = file_uri

    def _resolve_file_uri(self, uri: str) -> str:
        """Return the URI of the file for `uri`, or `uri` itself if it is not relative to a loaded file's `$id`.

        A relative `$ref` resolves against its schema's `$id`, which is usually a URL, but denotes a sibling file.
        """
        target = urlsplit(uri)
        candidates = [uri] if uri.startswith(_REPOSITORY_URI) else []
        for schema_id, file_uri in reversed(self._file_uris_by_id.items()):
            base = urlsplit(schema_id)
            if (base.scheme, base.netloc) == (target.scheme, target.netloc):
                relative_path = posixpath.relpath(f"/{target.path}", posixpath.dirname(f"/{base.path}"))
                candidates.append(urljoin(file_uri, f"./{relative_path}"))
        existing_files = (uri for uri in candidates if os.path.isfile(self._convert_to_path(uri) or ""))
        return next(existing_files, candidates[0] if candidates else uri)

    def _convert_to_path(self, file_uri: str) -> Path | None:
        if not file_uri.startswith(_REPOSITORY_URI) or "%00" in file_uri:
            return None
        return self._repository_root / unquote(file_uri.removeprefix(_REPOSITORY_URI))

    def _report_error(self, message: str) -> None:
        self._report.add_error(self._location, f"invalid JSON Schema: {message}")


def _find_repository_root(spec_directory: Path) -> Path:
    """Return the root of the repository that contains `spec_directory`, or `spec_directory` if there is none."""
    if spec_directory.name == SPECS_DIRECTORY:  # Files that are exported from a bare repository have no `.git`.
        return spec_directory.parent
    ancestors = (spec_directory, *spec_directory.parents)
    return next((directory for directory in ancestors if (directory / ".git").exists()), spec_directory)
