"""Saves the workspace before calls that can change files, and restores it for `callgate undo`."""
