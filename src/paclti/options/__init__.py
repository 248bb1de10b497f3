"""Settings and stated limits, checked with NumPy alone."""
