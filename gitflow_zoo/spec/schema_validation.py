"""JSON Schema validation without network or disk access. Importing this module loads the validator.

The validator cannot be interrupted, and references can make it take exponential time. Unless a validation is known
to be cheap, it therefore runs this module as a subprocess with CPU and memory limits.
"""

import json
import sys
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any
from urllib.parse import urljoin
lazy import resource
lazy import subprocess

import jsonschema_rs

from gitflow_zoo.spec.diagnostics import escape_unprintable, truncate_middle

MAX_VALIDATION_SECONDS = 10
_MAX_MEMORY_BYTES = 2 * 1024**3
_MAX_ERROR_COUNT = 10
_MAX_SCHEMA_NODE_COUNT = 20_000
_MAX_IN_PROCESS_STEP_COUNT = 10**9
_MAX_FULL_REPORT_CHARS = 200_000
"""`iter_errors` builds every error before it yields any, so only the first error is reported for a longer text."""


def find_schema_error(schema: Any) -> str | None:
    """Return the reason why `schema` is not a usable JSON Schema, or None if it is usable."""
    if not isinstance(schema, dict | bool):
        return "a schema is an object, such as {type: array}"
    try:
        _compile_validator(json.dumps(schema))
    except jsonschema_rs.ValidationError as error:
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Referencing):
            return f"{_shorten_message(error.message)}; correct it"
        return f"{_format_validation_error(error)}; correct it"
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return f"{_shorten_message(str(error))}; correct it"
    return None


def validate_against_schema(schema: Any, value: Any, text_length: int) -> list[str]:
    """Return the first few violations of `schema` by `value`, which was parsed from `text_length` characters."""
    schema_json = json.dumps(schema)
    node_count = _count_expanded_nodes(schema_json)
    if node_count is not None and node_count * text_length <= _MAX_IN_PROCESS_STEP_COUNT:
        if _compile_validator(schema_json).is_valid(value):
            return []
        if text_length <= _MAX_FULL_REPORT_CHARS and node_count * text_length <= _MAX_IN_PROCESS_STEP_COUNT // 100:
            return _collect_errors(schema_json, value, text_length)
    return _collect_errors_in_subprocess(schema_json, value, text_length)


def _collect_errors(schema_json: str, value: Any, text_length: int) -> list[str]:
    validator = _compile_validator(schema_json)
    try:
        validator.validate(value)
    except jsonschema_rs.ValidationError as first_error:
        is_too_long = text_length > _MAX_FULL_REPORT_CHARS
        errors = [first_error] if is_too_long else islice(validator.iter_errors(value), _MAX_ERROR_COUNT + 1)
        messages = [_format_validation_error(error) for error in errors]
        if len(messages) <= _MAX_ERROR_COUNT:
            return messages
        return [*messages[:_MAX_ERROR_COUNT], "and more after these"]
    return []


def _collect_errors_in_subprocess(schema_json: str, value: Any, text_length: int) -> list[str]:
    command = [sys.executable, "-P", "-m", __name__, str(MAX_VALIDATION_SECONDS)]
    request = json.dumps([schema_json, value, text_length]).encode()
    process = subprocess.run(command, input=request, capture_output=True, check=False)
    if process.returncode:
        return ["validation takes too much time or memory; simplify the schema's $ref and anyOf, or split the file"]
    return list(json.loads(process.stdout))


@lru_cache(maxsize=256)
def _count_expanded_nodes(schema_json: str) -> int | None:
    """Return the number of nodes in the schema with every `$ref` expanded.

    Return None if the count exceeds `_MAX_SCHEMA_NODE_COUNT`, as it does for a recursive schema, or if a reference
    cannot be resolved statically.
    """
    root = json.loads(schema_json)
    # Only a resource that is embedded in the root can be referenced by its `$id`, as the files of a bundle are.
    containers = (root.get(key) for key in ("$defs", "definitions")) if isinstance(root, dict) else ()
    embedded_nodes = [node for container in containers if isinstance(container, dict) for node in container.values()]
    resources = {"": root} | {uri: node for node in (root, *embedded_nodes) if (uri := _get_absolute_id(node))}
    stack, node_count = [(root, "")], 0
    while stack:
        node, base_uri = stack.pop()
        node_count += 1
        if node_count > _MAX_SCHEMA_NODE_COUNT:
            return None
        if isinstance(node, list):
            stack += ((child, base_uri) for child in node)
        elif isinstance(node, dict):
            if resources.get(uri := _get_absolute_id(node)) is node:
                base_uri = uri
            elif node is not root and any(isinstance(node.get(key), str) for key in ("$id", "id")):
                return None
            if "$dynamicRef" in node or "$recursiveRef" in node:
                return None
            stack += ((child, base_uri) for child in node.values())
            if isinstance(reference := node.get("$ref"), str):
                if (target := _resolve_reference(resources, base_uri, reference)) is None:
                    return None
                stack.append(target)
    return node_count


def _get_absolute_id(node: Any) -> str:
    """Return the `$id` of `node` if it is an absolute URI, or else an empty string."""
    schema_id = node.get("$id") if isinstance(node, dict) else None
    return schema_id.removesuffix("#") if isinstance(schema_id, str) and "://" in schema_id else ""


def _resolve_reference(resources: dict[str, Any], base_uri: str, reference: str) -> tuple[Any, str] | None:
    """Return the node at `reference` and its base URI. Return None unless it is a pointer without escapes."""
    relative_uri, _, pointer = reference.partition("#")
    uri = urljoin(base_uri, relative_uri)
    anchor, *segments = pointer.split("/")
    node = None if anchor or "~" in pointer or "%" in pointer else resources.get(uri)
    for segment in segments:
        uri = _get_absolute_id(node) or uri
        node = node.get(segment) if isinstance(node, dict) else None
    return None if node is None else (node, uri)


@lru_cache(maxsize=256)
def _compile_validator(schema_json: str) -> Any:
    return jsonschema_rs.validator_for(json.loads(schema_json), offline=True)


def _format_validation_error(error: jsonschema_rs.ValidationError) -> str:
    pointer = "".join(f"/{part}" for part in error.instance_path)
    return f"at {_shorten_message(pointer) or 'the top'}: {_shorten_message(error.message)}"


def _shorten_message(text: str) -> str:
    return escape_unprintable(truncate_middle(text, 240))


def _validate_stdin_with_limits(cpu_seconds: int) -> None:
    for resource_id, limit in (
        (resource.RLIMIT_CPU, cpu_seconds),
        (resource.RLIMIT_AS, _MAX_MEMORY_BYTES),
        (resource.RLIMIT_CORE, 0),
    ):
        # A lower limit may already be set, and macOS rejects a memory limit.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource_id, (limit, limit))
    json.dump(_collect_errors(*json.load(sys.stdin)), sys.stdout)


if __name__ == "__main__":
    _validate_stdin_with_limits(int(sys.argv[1]))
