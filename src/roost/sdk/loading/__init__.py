"""Importing an app as Python would run it, in `roost run`, in workers and in their children."""
