"""The messages between controller and invokers, and what carries them."""
