"""Derives an agent-independent sandbox spec from the policy."""
