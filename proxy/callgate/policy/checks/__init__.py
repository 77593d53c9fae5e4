"""Checks on argument values. `registry.py` lists them, and `base.py` defines the `Check` type."""
