"""Callgate holds an LLM's tool calls until a policy allows them."""

__version__ = "0.3.0"
