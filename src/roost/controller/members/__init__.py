"""Who may use the server, and which nodes belong to it."""
