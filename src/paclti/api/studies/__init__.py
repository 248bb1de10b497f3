"""Several fits at once."""
