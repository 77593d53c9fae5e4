"""The Streamable HTTP transport, for an upstream with `protocol: mcp`."""
