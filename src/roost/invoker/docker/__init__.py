"""The Docker sandbox: one container for each worker, import and build."""
