"""The parts of jobs that need the store: stored inputs, keys, status and retries."""
