"""The MCP and A2A doors. Each runs in a process of its own, as one more client of the daemon."""
