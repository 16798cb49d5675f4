"""A program's other sites: starting its hosts, and the links between them."""
