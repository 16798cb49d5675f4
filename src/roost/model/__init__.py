"""Records, limits and errors that the other packages share. Standard library only."""
