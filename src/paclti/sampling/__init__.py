"""NUTS with jumps, the search for optima and the ladder of temperatures. It knows nothing of predictors."""
