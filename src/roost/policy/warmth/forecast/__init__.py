"""The forecast policy: the chance of a call in each minute, and what to load for it."""
