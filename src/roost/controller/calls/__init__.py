"""Making calls, waiting for them and reading them."""
