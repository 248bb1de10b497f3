"""Many fits: comparisons, coverage and batches."""
