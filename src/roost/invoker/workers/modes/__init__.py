"""How a worker's calls are run and stopped: singly, as streams, in batches or overlapping."""
