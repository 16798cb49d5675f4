"""Apache OpenWhisk's API and entities, built on the controller's facade."""
