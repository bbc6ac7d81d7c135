"""MCP over Streamable HTTP, over stdio, or on a session that the caller opened."""
