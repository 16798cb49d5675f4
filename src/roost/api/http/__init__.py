"""What routes share: who is asking, bounded requests, and replies."""
