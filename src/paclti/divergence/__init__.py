"""From traces at several temperatures to the divergences from the prior."""
