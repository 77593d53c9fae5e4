"""API descriptions and mutations for the differential tests."""
