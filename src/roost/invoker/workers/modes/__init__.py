"""How a worker's calls are run and stopped: one at a time, or several at once."""
