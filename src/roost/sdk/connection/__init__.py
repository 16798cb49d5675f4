"""What `transport` is built from: finding the server, posting, and reading refusals."""
