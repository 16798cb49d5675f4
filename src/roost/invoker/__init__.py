"""The agent that runs calls on one node."""
