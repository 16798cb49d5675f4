"""Finding out which packages an app needs, with the tools of its own project."""
