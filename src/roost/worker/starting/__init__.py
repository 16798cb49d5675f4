"""From a new process or container to a worker that takes calls."""
