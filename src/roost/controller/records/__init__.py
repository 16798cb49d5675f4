"""How long records and results are kept, and what happens when they have no room."""
