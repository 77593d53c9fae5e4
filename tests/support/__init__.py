"""Shared test helpers: a mock provider, the proxy as a subprocess, and clients for the official SDKs."""
