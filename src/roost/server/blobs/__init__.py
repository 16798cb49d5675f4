"""Where a server keeps its blobs, and how its own nodes reach them."""
