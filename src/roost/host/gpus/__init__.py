"""The machine's NVIDIA GPUs."""
