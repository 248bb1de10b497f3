"""When the rows were taken: calendars, clocks and indexes."""
