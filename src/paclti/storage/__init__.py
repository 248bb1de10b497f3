"""The files, and all knowledge of their older formats."""
