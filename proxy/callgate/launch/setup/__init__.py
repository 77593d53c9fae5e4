"""Prepares a run's config, policy, upstreams, environment and directories."""
