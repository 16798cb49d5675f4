"""A node's process: joining a cluster, starting its invokers, and leaving."""
