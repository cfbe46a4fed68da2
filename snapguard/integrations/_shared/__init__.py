"""What the frameworks, the MCP proxy and the hooks have in common."""
