"""The commands that start, examine and administer servers and nodes."""
