"""Helpers for policy tests."""
