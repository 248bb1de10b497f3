"""The ways to a fit of linear predictors: those of our families, and those that were made elsewhere."""
