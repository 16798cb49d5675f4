"""What a call leaves behind in its process, and undoing that."""
