"""Helpers for tests of approvals and the admin API."""
