"""Helpers for tests of the wire layer."""
