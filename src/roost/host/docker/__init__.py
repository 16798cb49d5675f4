"""Docker: the Engine API, containers' profiles, and which folders may be mounted."""
