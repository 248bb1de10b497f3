"""Stable state-space predictors in lattice form."""
