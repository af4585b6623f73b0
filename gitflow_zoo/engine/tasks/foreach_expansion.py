"""Evaluation of a stage's `foreach` into its items, with their keys, names, files and groups."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from gitflow_zoo.core.values import ForeachItem, compute_digest, format_as_text
from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.artifact_paths import make_safe_item_names
from gitflow_zoo.spec.model import Stage, Workflow
from gitflow_zoo.spec.templates.evaluation import FILES_FUNCTION, evaluate_expression

MAX_FOREACH_ITEM_COUNT = 100_000


class ForeachExpansion(NamedTuple):
    """The fields of `StageExpanded`."""

    items: tuple[ForeachItem, ...]
    non_list_digests: dict[str, str]


def expand_foreach(workflow: Workflow, stage: Stage, variables: dict[str, Any]) -> ForeachExpansion:
    """Evaluate the `foreach` of `stage`. Raise `TaskError` if it is invalid or has too many items."""
    listed_paths: set[str] = set()

    def list_and_record_files(patterns: tuple[str, ...]) -> list[str]:
        paths: list[str] = variables[FILES_FUNCTION](patterns)
        listed_paths.update(paths)
        return paths

    lists = _evaluate_lists(stage, variables | {FILES_FUNCTION: list_and_record_files})
    values = lists[0]
    if stage.foreach_dimensions:
        values = [dict(zip(stage.foreach_dimensions, fields, strict=True)) for fields in product(*lists)]
    if stage.key:
        keys = [_evaluate_name("key", stage.key, variables | {"item": value}) for value in values]
    else:
        keys = _build_default_keys(lists)
    _require_distinct_keys(keys)
    # The end of a path, or of a combination, is what distinguishes it from the others.
    names = make_safe_item_names(keys, should_keep_end=bool(listed_paths or stage.foreach_dimensions))
    items = tuple(
        ForeachItem(name=name, key=key, value=value, files=tuple(dict.fromkeys(_iter_paths(value, listed_paths))))
        for name, key, value in zip(names, keys, values, strict=True)
    )
    if stage.gate and (group_expression := workflow.gates[stage.gate].group_by):
        items = _assign_groups(items, group_expression, variables)
    non_list_digests = {
        name: _compute_digest_without_lists(variables["artifacts"].get(name), lists) for name in stage.foreach_artifacts
    }
    return ForeachExpansion(items, non_list_digests)


def format_truncated_json(value: Any) -> str:
    text = msgspec.json.encode(value).decode()
    return text if len(text) < 80 else text[:77] + "..."


def _evaluate_lists(stage: Stage, variables: dict[str, Any]) -> list[list[Any]]:
    """Return the list of each dimension, or the single list, after checking the number of their combinations."""
    assert stage.foreach
    lists = []
    for name, expression in (stage.foreach_dimensions or {"foreach": stage.foreach}).items():
        values = evaluate_expression(expression, variables)
        if not isinstance(values, list):
            raise TaskError(f"`{name}: {expression}` must give a list, but gives {format_truncated_json(values)}")
        lists.append(values)
    if math.prod(map(len, lists)) > MAX_FOREACH_ITEM_COUNT:
        factors = " × ".join(f"{len(values):,}" for values in lists)
        raise TaskError(f"`foreach` gives {factors} items, and the limit is {MAX_FOREACH_ITEM_COUNT:,}; split the list")
    return lists


def _evaluate_name(spec_key: str, expression: str, variables: dict[str, Any]) -> str:
    """Return the value of `expression` as text. It is the value of the key `spec_key` in the spec."""
    value = evaluate_expression(expression, variables)
    if isinstance(value, list | dict) or value is None:
        raise TaskError(
            f"`{spec_key}: {expression}` must give text or a number, but gives {format_truncated_json(value)}"
        )
    return format_as_text(value)


def _build_default_keys(lists: list[list[Any]]) -> list[str]:
    """Return a key for each combination of `lists`: its scalars as text, and the positions of its other values.

    The parts are joined by `-`. If that is ambiguous, as for (a-b, c) and (a, b-c), they are a JSON list instead.
    """
    labels = [
        [str(position) if isinstance(value, list | dict) else format_as_text(value) for position, value in entries]
        for entries in (enumerate(values, 1) for values in lists)
    ]
    if len(labels) == 1:
        return labels[0]
    combinations = list(product(*labels))
    key_counts = Counter(map("-".join, set(combinations)))
    return [key if key_counts[key := "-".join(parts)] == 1 else format_as_text(parts) for parts in combinations]


def _assign_groups(
    items: tuple[ForeachItem, ...], expression: str, variables: dict[str, Any]
) -> tuple[ForeachItem, ...]:
    """Return `items` with the name of each one's group.

    Commands take a group where they take an item, so a group has an item's name only if that item is all of it.
    """
    values = [
        _evaluate_name("group_by", expression, variables | {"item": item.value, "key": item.key}) for item in items
    ]
    item_counts = Counter(values)
    reserved_names = [
        item.name for item, value in zip(items, values, strict=True) if value != item.name or item_counts[value] > 1
    ]
    names = make_safe_item_names(list(item_counts), reserved_names=reserved_names, should_keep_end=True)
    names_by_value = dict(zip(item_counts, names, strict=True))
    return tuple(replace(item, group=names_by_value[value]) for item, value in zip(items, values, strict=True))


def _require_distinct_keys(keys: list[str]) -> None:
    if duplicate_keys := [key for key, count in Counter(keys).items() if count > 1]:
        positions = [str(position) for position, key in enumerate(keys, 1) if key == duplicate_keys[0]]
        raise TaskError(
            f"items {' and '.join(positions[:5])} have the same key, {format_truncated_json(duplicate_keys[0])}; "
            "give each its own with `key`"
        )


def _iter_paths(value: Any, paths: set[str]) -> Iterator[str]:
    """Yield the members of `paths` that are `value`, or that it contains at any depth."""
    if isinstance(value, str):
        if value in paths:
            yield value
    elif paths and isinstance(value, list | dict):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _iter_paths(child, paths)


def _compute_digest_without_lists(value: Any, lists: list[list[Any]]) -> str:
    """Return the digest of `value` with each occurrence of one of `lists` replaced by None.

    If none occurs in `value`, for example because it was filtered, return a constant digest.
    Only a task's own item then affects its fingerprint.
    """
    contains_list = False

    def remove_lists(node: Any) -> Any:
        nonlocal contains_list
        if node in lists:
            contains_list = True
            return None
        if isinstance(node, dict):
            return {key: remove_lists(child) for key, child in node.items()}
        return [remove_lists(child) for child in node] if isinstance(node, list) else node

    remainder = remove_lists(value)
    return compute_digest(remainder if contains_list else None)
