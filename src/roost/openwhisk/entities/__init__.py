"""Actions, packages, triggers and rules: checking them and keeping them."""
