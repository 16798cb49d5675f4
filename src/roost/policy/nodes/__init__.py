"""Which node runs a call, and when."""
