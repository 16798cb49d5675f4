"""What a plan needs to run code away from the client: files, modules, streams and guards."""
