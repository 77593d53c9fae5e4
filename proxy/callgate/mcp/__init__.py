"""A relay for one MCP server that authorizes each `tools/call`. `http/` and `stdio.py` are its two transports."""
