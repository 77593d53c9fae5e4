"""`callgate demo`: a scripted provider, the real proxy and a client, all on loopback."""
