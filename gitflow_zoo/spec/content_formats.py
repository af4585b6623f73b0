"""Parsing of YAML and of JSON with comments into JSON values, within the limits that apply to strict JSON."""

import re
from pathlib import PurePosixPath
from typing import Any
lazy import json

lazy import rapidjson

from gitflow_zoo.spec.diagnostics import DiagnosticReport, SpecError
from gitflow_zoo.spec.parsing.decoding import NESTING_LIMIT_MESSAGE, ContentError, parse_strict_json
lazy from gitflow_zoo.spec.parsing.field_types import JsonValueType
lazy from gitflow_zoo.spec.parsing.yaml_document import parse_yaml

_COMMENTED_JSON_PATTERNS = (
    "*.jsonc",
    "[jt]sconfig*.json",
    "*.tsconfig.json",
    ".vscode/*.json",
    ".zed/*.json",
    "devcontainer.json",
    ".devcontainer.json",
    "devcontainer-feature.json",
    ".babelrc.json",
    ".eslintrc.json",
    ".oxlintrc.json",
    "api-extractor.json",
    "appsettings*.json",
    "deno.json",
    "language-configuration.json",
    "launchsettings.json",
    "nx.json",
    "pyrightconfig.json",
    "rush.json",
    "tslint.json",
    "turbo.json",
    "typedoc.json",
)


def is_commented_json_path(path: str) -> bool:
    """Return True if `path` names a configuration file whose reader accepts comments."""
    return any(map(PurePosixPath(path.lower()).match, _COMMENTED_JSON_PATTERNS))


def parse_commented_json(text: str) -> Any:
    """Parse `text` as JSON that may have comments and trailing commas. Raise `ContentError` if it is invalid."""
    try:
        return parse_strict_json(text)
    except ContentError as error:
        if not error.line:  # Only a syntax error has a location.
            raise
    try:
        value = rapidjson.loads(text, parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS)
        normalized_text = json.dumps(value)
    except RecursionError:
        raise ContentError(NESTING_LIMIT_MESSAGE) from None
    except ValueError as error:
        raise _convert_syntax_error(error, text) from None
    return parse_strict_json(normalized_text)


def _convert_syntax_error(error: ValueError, text: str) -> ContentError:
    match = re.fullmatch(r"Parse error at offset (\d+): (.*?)\.?", str(error))
    if not match:
        return ContentError(f"not valid JSON: {error}")
    lines = text.encode()[: int(match[1])].decode(errors="ignore").split("\n")
    return ContentError(f"not valid JSON: {match[2]}", len(lines), len(lines[-1]) + 1)


def parse_yaml_value(text: str) -> Any:
    """Parse `text` by YAML 1.2's core rules, as a spec is. Raise `ContentError` for its first error."""
    try:
        # The YAML parser rejects some JSON, such as a long key or a string with U+007F.
        return parse_strict_json(text)
    except ContentError:
        report = DiagnosticReport("")
    try:
        value = JsonValueType().parse_node(parse_yaml(text, report), report)
        report.raise_if_errors()
    except SpecError as error:
        diagnostic = error.diagnostics[0]
        raise ContentError(diagnostic.message, diagnostic.line, diagnostic.column) from None
    return value
