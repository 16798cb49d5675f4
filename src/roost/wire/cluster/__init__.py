"""What a node and a controller agree on outside the bus."""
