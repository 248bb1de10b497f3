"""A NumPyro model with a latent state for each row, as the same model with that state summed out."""
