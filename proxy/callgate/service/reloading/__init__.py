"""Reloads the policy, the Callgate keys and the TLS certificates while the proxy runs."""
