"""The bounds: one file each, with its theorem."""
