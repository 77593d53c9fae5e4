"""Networking: the uvicorn listener, and the transport and credentials for upstream connections."""
