"""Reads policy files, expands their variables and builds a policy."""
