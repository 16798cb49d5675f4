"""Making calls: one at a time, awaited, fused, mapped and as jobs."""
