"""From columns to a split, scaled record. The one place that decides what may see which rows."""
