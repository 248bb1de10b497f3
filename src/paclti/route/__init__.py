"""The one route from data to a trace: prepare, a method, assess."""
