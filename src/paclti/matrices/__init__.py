"""What a certificate of a linear model holds beyond any other: its systems, and the plant that they imply."""
