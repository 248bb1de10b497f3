"""What a fit leaves: its typed summary, its trace, their file, and predictions."""
