"""Authorizes tool calls by policy, rate limits and approvals, and records the result. It is transport-agnostic."""
