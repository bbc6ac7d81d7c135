"""The marketplace for language models: its tools, the MCP gateway, and agent frameworks."""
