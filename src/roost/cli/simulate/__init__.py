"""The commands that work on traces and models, without running a function."""
