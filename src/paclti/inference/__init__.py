"""NUTS, ladders, guides and divergences, for any target."""
