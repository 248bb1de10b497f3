"""What the families of linear predictors share, and ARX."""
