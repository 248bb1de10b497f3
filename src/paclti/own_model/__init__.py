"""A user's own NumPyro model, as its author wrote it: read, checked, sampled and certified."""
