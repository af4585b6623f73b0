"""Converts the result of an MCP tool call to content parts for a model."""

import base64
import json

from mcp import types

from gitflow_zoo.agents import media
from gitflow_zoo.agents.providers.base import ContentPart, TextPart
from gitflow_zoo.errors import TaskError


def convert_call_result(result: types.CallToolResult) -> list[ContentPart]:
    """Return the content of `result`. Raise `TaskError` with its text if it is an error."""
    parts = [_convert_content_block(block) for block in result.content]
    if result.is_error:
        raise TaskError("\n".join(part.text for part in parts if isinstance(part, TextPart)))
    if not parts and result.structured_content is not None:
        return [TextPart(json.dumps(result.structured_content, ensure_ascii=False))]
    return parts


def _convert_content_block(block: types.ContentBlock) -> ContentPart:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return TextPart(text)
        case (
            types.ImageContent(mime_type=media_type, data=data)
            | types.EmbeddedResource(resource=types.BlobResourceContents(mime_type=str(media_type), blob=data))
        ) if media_type in media.IMAGE_TYPES:
            try:
                return media.build_media_part(media_type, base64.b64decode(data))
            except (TaskError, ValueError) as error:
                return TextPart(f"[An image that cannot be shown: {error}]")
        case types.ResourceLink():
            return TextPart(f"{block.name}: {block.uri}")
    return TextPart(f"[Content of the type {block.type}, which cannot be shown.]")
