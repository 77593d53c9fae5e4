"""Converts an agent's own permission rules into a policy that extends preset:coding-agent."""
