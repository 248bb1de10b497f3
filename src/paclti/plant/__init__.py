"""The plant in an engineer's terms, from the rows as they were recorded. None of it is certified."""
