"""The scheduler's shell: the clock, the bus, the store and the callers who wait."""
