"""What a worker prints: read from its pipes, masked, bounded and sent to the controller."""
