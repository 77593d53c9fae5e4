"""Skips parsing for runs of delta events."""
