"""Benchmarks, the soak test, fuzzers and interoperability tests. They are not part of the distribution."""
