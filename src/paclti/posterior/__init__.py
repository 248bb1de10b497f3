"""The prior, the Gibbs posterior and the ways to draw from it."""
