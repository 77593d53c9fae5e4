"""Matching of tool names, argument paths, file paths, globs and tokens."""
