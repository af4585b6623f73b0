"""Lists an MCP server's tools, including those with a schema for which the SDK would reject the whole list."""

from typing import Any

import mcp
from mcp import types
from mcp.client import MCPMessage, SendNext

from gitflow_zoo.agents.providers.base import JsonObject


class ToolLister:
    """Lists the tools of one client, which must have `intercept_listing` as a middleware."""

    def __init__(self) -> None:
        self._input_schemas: dict[str, JsonObject] = {}

    async def list_tools(self, client: mcp.Client) -> dict[str, types.Tool]:
        """Return the tools by name, with the input schemas that the server sent."""
        page = await client.list_tools()
        tools = list(page.tools)
        while page.next_cursor:
            page = await client.list_tools(cursor=page.next_cursor)
            tools += page.tools
        return {tool.name: tool.model_copy(update={"input_schema": self._input_schemas[tool.name]}) for tool in tools}

    async def intercept_listing(self, message: MCPMessage[Any], call_next: SendNext) -> JsonObject:
        """Record each listed tool's input schema, and give the SDK one that it accepts."""
        result = await call_next(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        for tool in map(_coerce_to_object, result["tools"]):
            schema = self._input_schemas[str(tool.get("name"))] = _coerce_to_object(tool.get("inputSchema"))
            # The SDK reads only the properties, to find the arguments that it must copy into HTTP headers.
            properties = _coerce_to_object(schema.get("properties"))
            tool["inputSchema"] = {
                "type": "object",
                "properties": {name: _coerce_to_object(subschema) for name, subschema in properties.items()},
            }
            tool.pop("outputSchema", None)
        return result


def _coerce_to_object(value: Any) -> JsonObject:
    return value if isinstance(value, dict) else {}
