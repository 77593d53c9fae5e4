"""Grants: approvals that also apply to later calls, for one session or persistently."""
