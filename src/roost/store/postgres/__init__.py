"""The store in PostgreSQL. It needs the `cluster` extra."""
