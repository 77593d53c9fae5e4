"""Output for the user: status messages, the exit summary and `callgate last`."""
