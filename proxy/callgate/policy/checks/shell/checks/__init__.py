"""The policy checks on shell text."""
