"""From a file to named columns and times."""
