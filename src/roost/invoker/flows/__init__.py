"""A node's side of the network: its paths to the controllers, and the transfers on them."""
