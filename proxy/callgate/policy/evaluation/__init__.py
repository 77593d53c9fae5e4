"""Compiled rules, and their evaluation for one call."""
