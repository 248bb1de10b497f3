"""Linear systems: their algebra, the two families and their fits, and the constants of a linear process."""
