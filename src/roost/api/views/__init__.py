"""The JSON that the API shows."""
