"""Scripts and notebooks: a run that a process starts for itself, and code that it sends along."""
