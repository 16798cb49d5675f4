"""Which parts of a program run next to its data."""
