"""Evidence, the constants of the error system, the bounds and checks of their assumptions."""
