"""The commands that run, deploy and describe apps."""
