"""What users call: certify, compare, coverage, and the certificate itself."""
