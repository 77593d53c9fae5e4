"""`callgate run`: runs one command behind a proxy that has the same lifetime."""
