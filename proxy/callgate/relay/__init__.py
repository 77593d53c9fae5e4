"""Relays one LLM request: admission, routing, timeouts and the response to the client."""
