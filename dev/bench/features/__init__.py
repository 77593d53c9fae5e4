"""Benchmarks of optional features, each against a reference in the same run, at a usual size and at larger ones."""
