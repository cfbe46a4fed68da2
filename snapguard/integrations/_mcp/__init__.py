"""The proxy that guards an MCP server's tools."""
