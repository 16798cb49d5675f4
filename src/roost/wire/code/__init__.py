"""Functions and classes that no worker can import, and that therefore travel by value."""
