"""What a worker and its invoker, or two fused workers, agree on."""
