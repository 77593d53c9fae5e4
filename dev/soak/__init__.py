"""Seeded soak tests that send valid and faulty turns through Callgate, and then check its invariants."""
