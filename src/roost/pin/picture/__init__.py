"""A plan as a web page."""
