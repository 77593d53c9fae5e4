"""Derives a script's effects: working directories, expanded words, invocations and file accesses."""
