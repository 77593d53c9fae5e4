"""Benchmarks Callgate against other proxies on loopback. Run `python -m dev.bench --help`."""
