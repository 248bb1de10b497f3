"""A fit of any predictors, and the ways to one that all models share."""
