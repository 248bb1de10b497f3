"""What every other package may use: errors, settings, checks of values, and the machine."""
