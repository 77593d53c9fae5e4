"""The argument syntax and file accesses of known programs."""
