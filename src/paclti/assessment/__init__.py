"""What the record says of a fit: its claims, contests, held-out errors and bands. They make a trace."""
