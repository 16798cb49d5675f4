"""The decorator and the client. Standard library only."""
