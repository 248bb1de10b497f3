"""The state-space family, and its tuned sampler."""
