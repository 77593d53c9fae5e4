"""Derives the prefix or exact command line that a grant covers."""
