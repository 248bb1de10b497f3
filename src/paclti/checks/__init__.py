"""One function a warning, and the rule that makes a certificate reliable."""
