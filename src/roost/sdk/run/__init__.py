"""Running an app's `main`. It is here because that happens in the app's own environment."""
