"""The structure and the limits of the artifacts that `post` stages publish."""

from typing import Any

from gitflow_zoo.spec.diagnostics import quote_value
from gitflow_zoo.spec.diff_lines import DiffLines, format_line_ranges
from gitflow_zoo.spec.model import Post
lazy from gitflow_zoo.spec.schema_validation import validate_against_schema

MAX_POST_BODY_CHARS = 50_000
"""A forge accepts 65,536 characters. The difference is for escapes, the attribution and the marker."""
MAX_ISSUE_TITLE_CHARS = 200
MAX_LINE_COMMENT_CHARS = 10_000
MAX_LINE_COMMENT_COUNT = 50


def build_post_schema(post: Post) -> dict[str, Any] | None:
    """Return the JSON Schema of the input of `post`, or None if that is Markdown."""
    body = {"type": "string", "description": "Markdown", "maxLength": MAX_POST_BODY_CHARS}
    match post.type:
        case "comment":
            return None
        case "labels":
            return {"type": "array", "items": {"type": "string", "enum": list(post.allow)}, "maxItems": post.max}
        case "issues":
            title = {"type": "string", "pattern": r"\S", "maxLength": MAX_ISSUE_TITLE_CHARS}
            issue = _build_object_schema({"title": title, "body": body}, ["title"])
            return {"type": "array", "items": issue, "maxItems": post.max}
        case "review":
            properties = {
                "path": {"type": "string", "description": "A file in the pull request's diff"},
                "line": {"type": "integer", "minimum": 1, "description": "A line of the new version, within a hunk"},
                "body": body | {"pattern": r"\S", "maxLength": MAX_LINE_COMMENT_CHARS},
            }
            comment = _build_object_schema(properties, list(properties))
            comments = {"type": "array", "items": comment, "maxItems": MAX_LINE_COMMENT_COUNT}
            return _build_object_schema({"body": body, "comments": comments}, [])


def _build_object_schema(properties: dict[str, Any], required_names: list[str]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": required_names, "additionalProperties": False}


def validate_post_value(post: Post, value: Any, text_length: int, diff_lines: DiffLines | None) -> list[str]:
    """Return the reasons why `post` cannot publish `value`, which was parsed from `text_length` characters.

    The lines of a review's comments are checked only if `diff_lines` is not None.
    """
    if (schema := build_post_schema(post)) is None:
        is_too_long = len(value) > MAX_POST_BODY_CHARS
        return [f"it has {len(value):,} characters, but a comment may have {MAX_POST_BODY_CHARS:,}"] * is_too_long
    if isinstance(value, list) and post.type != "review" and len(value) > post.max:
        return [f"it has {len(value):,} {post.type}, but `max` allows {post.max}"]
    if errors := validate_against_schema(schema, value, text_length):
        # The validator abbreviates a long `enum`.
        return [*errors, f"the allowed labels are {', '.join(map(quote_value, post.allow))}"] if post.allow else errors
    if post.type != "review" or diff_lines is None:
        return []
    return [
        f"at /comments/{index}: {error}"
        for index, comment in enumerate(value.get("comments", ()))
        if (error := _find_line_error(comment["path"], int(comment["line"]), diff_lines))
    ]


def _find_line_error(path: str, line: int, diff_lines: DiffLines) -> str | None:
    if (line_ranges := diff_lines.get(path)) is None:
        paths = ", ".join(map(quote_value, list(diff_lines)[:20])) + ", …" * (len(diff_lines) > 20)
        remedy = f"use one of {paths}, or move" if paths else "move"
        return f"the diff has no new lines of {quote_value(path)}; {remedy} the comment to the review's `body`"
    if any(line in line_range for line_range in line_ranges):
        return None
    nearest_ranges = sorted(line_ranges, key=lambda line_range: abs(line_range.start - line))[:20]
    return (
        f"line {line} of {quote_value(path)} is outside the diff; use a line in {format_line_ranges(nearest_ranges)}, "
        "or move the comment to the review's `body`"
    )
