"""The folder that Python children of a worker start with on their import path."""
