"""Linear systems in NumPy: their algebra, predictors and generators."""
