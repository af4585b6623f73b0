"""Validation and rendering of artifact paths, and safe file names for `foreach` items."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any
lazy import unicodedata
lazy from hashlib import sha256

from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.diagnostics import quote_value
from gitflow_zoo.spec.model import Artifact
from gitflow_zoo.spec.parsing.decoding import MAX_NESTING_DEPTH
from gitflow_zoo.spec.templates.evaluation import render_template

PROTECTED_PATHS = (".gitea", ".github", "zoo.yml")
WHOLE_TREE_PATH = "./"
SPECS_DIRECTORY = "specs"
SPEC_SUFFIXES = (".yml", ".yaml")
_MAX_NAME_BYTES = 80
_CONTROL_CHARACTER_PATTERN = "[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]"
# macOS ignores these characters when it compares file names, and Windows has aliases for `.git`.
_HFS_IGNORABLE_PATTERN = "[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]"
_GIT_DIRECTORY_PATTERN = re.compile(r"(?:^|[/\\])(?:\.git|git~1)[. ]*(?:$|[/\\:])")


def get_forbidden_path_reason(path: str) -> str | None:
    """Return the reason why `path` is not allowed as an artifact path, or None if it is allowed."""
    if not path.isprintable() and re.search(_CONTROL_CHARACTER_PATTERN, path):
        return "it contains a control character, or is not UTF-8"
    folded_path = (path if path.isascii() else re.sub(_HFS_IGNORABLE_PATTERN, "", path)).casefold()
    parts = _split_path(folded_path)
    if path.startswith("/") or ".." in parts:
        return "it may lead outside the repository"
    if _GIT_DIRECTORY_PATTERN.search(folded_path):
        return "it is part of the .git directory"
    if parts and parts[0] in PROTECTED_PATHS:
        return f"{parts[0]} controls how runs work"
    if len(parts) == 2 and parts[0] == SPECS_DIRECTORY and parts[1].endswith(SPEC_SUFFIXES):
        return "it is a spec"
    if len(parts) > MAX_NESTING_DEPTH:
        return f"it is more than {MAX_NESTING_DEPTH} directories deep"
    if len(path) > 60 and (len(path.encode()) > 1000 or any(len(part.encode()) > 255 for part in _split_path(path))):
        return "it is too long for a file system"
    return None


def normalize_artifact_path(path: str) -> str:
    """Remove empty and `.` components from `path`. A directory ends in `/`, and the repository root is `./`."""
    parts = _split_path(path)
    if not parts:
        return WHOLE_TREE_PATH
    return "/".join(parts) + ("/" if path.endswith(("/", "/.")) else "")


def render_artifact_paths(artifact: Artifact, variables: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the distinct, normalized paths of `artifact`. Raise `TaskError` if one is invalid or not allowed."""
    return tuple(dict.fromkeys(_render_path(template, artifact.per_item, variables) for template in artifact.paths))


def _render_path(template: str, per_item: bool, variables: Mapping[str, Any]) -> str:
    path = render_template(template, variables)
    reason = get_forbidden_path_reason(path)
    if reason is None and path != template:
        # An empty value would make an item's path cover the other items' files, or any path cover the whole tree.
        if not _split_path(path) or (per_item and normalize_artifact_path(path) != path.removeprefix("./")):
            reason = "one of its components is empty"
        elif normalize_artifact_path(path).endswith("/") and not template.endswith("/"):
            reason = "it names a directory where the spec names a file"
    if reason:
        remedy = "use `key` in it, which is always safe" if per_item else "correct the path or the values in it"
        raise TaskError(
            f"the path {quote_value(template)} renders as {quote_value(path)}, "
            f"which is not a valid artifact path: {reason}; {remedy}"
        )
    return normalize_artifact_path(path)


def _split_path(path: str) -> list[str]:
    return [part for part in path.split("/") if part not in ("", ".")]


def make_safe_item_names(
    keys: Sequence[str], *, reserved_names: Sequence[str] = (), should_keep_end: bool = False
) -> list[str]:
    """Return a name for each of the distinct `keys`, safe in paths and refs, and unique even if case is ignored.

    No name is one of `reserved_names`. A long key loses its end or, with `should_keep_end`, its start.
    """
    used_names = {name.casefold() for name in reserved_names}
    safe_flags = [_is_safe_name(key) and key.casefold() not in used_names for key in keys]
    casefold_counts = Counter(key.casefold() for key, is_safe in zip(keys, safe_flags, strict=True) if is_safe)
    unchanged_keys = {
        key
        for key, is_safe in zip(keys, safe_flags, strict=True)
        if is_safe and (casefold_counts[key.casefold()] == 1 or key == key.casefold())
    }
    used_names |= {key.casefold() for key in unchanged_keys}
    names = []
    for key in keys:
        name = key
        if key not in unchanged_keys:
            name = _make_hashed_name(key, should_keep_end)
            while name.casefold() in used_names:
                name = _make_hashed_name(name, should_keep_end)
            used_names.add(name.casefold())
        names.append(name)
    return names


def _is_name_character(character: str) -> bool:
    return character in "-_" or unicodedata.category(character)[0] in "LMN"


def _is_safe_name(key: str) -> bool:
    return (
        len(key) <= _MAX_NAME_BYTES
        and all(part and all(map(_is_name_character, part)) for part in key.split("."))
        and len(key.encode()) <= _MAX_NAME_BYTES
        and not key.lower().endswith(".lock")
        and unicodedata.is_normalized("NFC", key)
    )


def _make_hashed_name(key: str, should_keep_end: bool) -> str:
    key_part = unicodedata.normalize("NFC", key[-200:] if should_keep_end else key[:200])
    sanitized_key = "".join(character if _is_name_character(character) else " " for character in key_part)
    slug_bytes = "-".join(sanitized_key.split()).encode()
    slug = (slug_bytes[-60:] if should_keep_end else slug_bytes[:60]).decode(errors="ignore").strip("-")
    return f"{slug or 'item'}-{sha256(key.encode(errors='surrogatepass')).hexdigest()[:10]}"
