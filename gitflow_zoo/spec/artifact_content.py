"""Validation of artifact files, which is the same for every author, and their conversion to template values."""

from collections.abc import Callable
from typing import Any

import msgspec

from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.artifact_paths import WHOLE_TREE_PATH
from gitflow_zoo.spec.diagnostics import escape_unprintable
from gitflow_zoo.spec.model import Artifact, Post
from gitflow_zoo.spec.parsing.decoding import (
    ContentError,
    decode_unicode_document,
    parse_strict_json,
    replace_carriage_returns,
)
lazy from gitflow_zoo.spec.content_formats import is_commented_json_path, parse_commented_json, parse_yaml_value
lazy from gitflow_zoo.spec.diff_lines import DiffLines
lazy from gitflow_zoo.spec.parsing.file_content import decode_file_content
lazy from gitflow_zoo.spec.post_content import validate_post_value
lazy from gitflow_zoo.spec.schema_validation import validate_against_schema

MAX_ARTIFACT_FILE_BYTES = 50 * 1024 * 1024


def validate_artifact_file(
    artifact: Artifact,
    path: str,
    read_content: Callable[[], bytes],
    read_base_content: Callable[[], bytes] = bytes,
    diff_lines: DiffLines | None = None,
) -> list[str]:
    """Return the errors in the file of `artifact` at `path`. Call `read_content` only if the file must be parsed.

    `read_base_content` returns the base's version of the file, or no bytes. If that has comments, the file may too.
    `diff_lines` are the lines on which a review may comment, if the run has a pull request.
    """
    for post in artifact.posts:
        if errors := _parse_and_validate_post(artifact, post, path, read_content(), diff_lines)[1]:
            return errors
    if not _requires_parsing(artifact, path):
        return []
    try:
        text = _decode_within_limit(read_content())
        value = (
            parse_yaml_value(text) if is_yaml_artifact(artifact, path) else _parse_json(path, text, read_base_content)
        )
    except ContentError as error:
        return [_format_content_error(path, error)]
    if artifact.schema is None:
        return []
    # Aliases can make a YAML value much larger than its text.
    text_length = len(msgspec.json.encode(value)) if is_yaml_artifact(artifact, path) else len(text)
    messages = validate_against_schema(artifact.schema, value, text_length)
    return [f"{escape_unprintable(path)}: {message}" for message in messages]


def parse_artifact_file(path: str, data: bytes, *, is_yaml: bool = False) -> Any:
    """Return `data` as a value if `is_yaml` or `path` ends in `.json`, or else as text.

    Raise `TaskError` if it is invalid.
    """
    try:
        if is_yaml or _is_json_path(path):
            return (parse_yaml_value if is_yaml else parse_commented_json)(_decode_within_limit(data))
        if (text := decode_file_content(_require_size_limit(data)).text) is None:
            raise ContentError("it is binary; let a stage read it")
        return replace_carriage_returns(text)
    except ContentError as error:
        raise TaskError(f"a template or an expression cannot read {_format_content_error(path, error)}") from None


def parse_post_input(
    artifact: Artifact, post: Post, path: str, data: bytes, diff_lines: DiffLines | None = None
) -> Any:
    """Return the value that `post` publishes for `data`. Raise `TaskError` if it is invalid or exceeds a limit."""
    value, errors = _parse_and_validate_post(artifact, post, path, data, diff_lines)
    if errors:
        raise TaskError(f"nothing was posted: {'; '.join(errors[:10])}")
    return value


def _parse_and_validate_post(
    artifact: Artifact, post: Post, path: str, data: bytes, diff_lines: DiffLines | None
) -> tuple[Any, list[str]]:
    try:
        value = text = _decode_within_limit(data)
        if post.type != "comment":
            value = (parse_yaml_value if is_yaml_artifact(artifact, path) else parse_commented_json)(text)
    except ContentError as error:
        return None, [_format_content_error(path, error)]
    messages = validate_post_value(post, value, len(msgspec.json.encode(value)), diff_lines)
    return value, [escape_unprintable(f"{path}: {message}") for message in messages]


def is_yaml_artifact(artifact: Artifact, path: str) -> bool:
    """Return True if the file of `artifact` at `path` is parsed as YAML. Any other YAML file is text."""
    return artifact.schema is not None and _is_single_file(artifact) and path.lower().endswith((".yaml", ".yml"))


def _is_json_path(path: str) -> bool:
    return path.lower().endswith(".json")


def _is_single_file(artifact: Artifact) -> bool:
    return len(artifact.paths) == 1 and not artifact.paths[0].endswith("/")


def _requires_parsing(artifact: Artifact, path: str) -> bool:
    if artifact.schema is None:
        # The whole tree includes files that are not meant to be valid, such as test fixtures.
        return _is_json_path(path) and WHOLE_TREE_PATH not in artifact.paths
    return _is_json_path(path) or _is_single_file(artifact)


def _parse_json(path: str, text: str, read_base_content: Callable[[], bytes]) -> Any:
    try:
        return parse_strict_json(text)
    except ContentError:
        if not (is_commented_json_path(path) or _is_commented_json(read_base_content())):
            raise
    return parse_commented_json(text)


def _is_commented_json(data: bytes) -> bool:
    """Return True if `data` is valid JSON only when comments and trailing commas are allowed."""
    is_valid = False
    try:
        text = _decode_within_limit(data)
        parse_commented_json(text)
        is_valid = True
        parse_strict_json(text)
    except ContentError:
        return is_valid
    return False


def _require_size_limit(data: bytes) -> bytes:
    if len(data) > MAX_ARTIFACT_FILE_BYTES:
        raise ContentError("larger than 50 MB; split it")
    return data


def _decode_within_limit(data: bytes) -> str:
    return decode_unicode_document(_require_size_limit(data))


def _format_content_error(path: str, error: ContentError) -> str:
    return escape_unprintable(f"{path}:{error.line}:{error.column}: {error}" if error.line else f"{path}: {error}")
