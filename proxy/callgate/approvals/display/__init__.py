"""Formats a call's arguments for approvers."""
