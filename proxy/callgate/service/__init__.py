"""The proxy process: dependency wiring, reloading and graceful shutdown."""
