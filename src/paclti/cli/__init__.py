"""The command line: arguments in, public functions called, results out."""
