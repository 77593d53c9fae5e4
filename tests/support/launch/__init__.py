"""Helpers that run `callgate run` and a pseudo-terminal."""
