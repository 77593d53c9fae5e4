"""The pydantic models of a policy file, and its field types."""
