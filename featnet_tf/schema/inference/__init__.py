"""Schema inference from a table in memory or from files."""
