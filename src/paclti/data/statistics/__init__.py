"""Regressions and sums over a record's rows."""
