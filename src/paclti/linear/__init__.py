"""Linear systems: their algebra, the two families, and the constants of a linear process."""
