"""Parses shell text into a Script: commands, redirects and assignments in source order."""
