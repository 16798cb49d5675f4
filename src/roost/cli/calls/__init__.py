"""The commands that make calls and jobs, and look into them."""
