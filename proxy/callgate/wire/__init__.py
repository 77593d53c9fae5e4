"""Wire formats: framing, the gate and one dialect per API. This package performs no I/O and reads no clock."""
