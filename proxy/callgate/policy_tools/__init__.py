"""Analyzes policies offline, for `callgate lint`, `callgate diff` and `callgate test --coverage`."""
