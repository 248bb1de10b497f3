"""One file a way to get a `Fit`."""
