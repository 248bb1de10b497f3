"""What the bounds' constants rest on: one file a kind."""
