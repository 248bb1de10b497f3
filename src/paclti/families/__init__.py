"""The predictor families: their parameters, their matrices and their loss."""
