"""Validation and display of stored records."""
