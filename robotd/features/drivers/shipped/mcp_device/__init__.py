"""A device that speaks MCP."""
