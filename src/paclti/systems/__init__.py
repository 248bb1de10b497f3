"""Linear systems: their algebra, the predictor families and the generators."""
