"""What one site knows of its components, and how values are copied between them."""
