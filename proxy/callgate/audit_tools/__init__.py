"""The offline log tools: query, verify, prove, replay and learn. The proxy never imports this package."""
