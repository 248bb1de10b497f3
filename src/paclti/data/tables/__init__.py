"""The user's tables, checked and cut into segments."""
