"""What a certificate holds and says."""
