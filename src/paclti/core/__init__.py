"""The types that everything else is built on. None of them knows a matrix."""
