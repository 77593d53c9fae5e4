"""Runs the command on a pseudo-terminal, so that Callgate can show approval prompts on the real terminal."""
