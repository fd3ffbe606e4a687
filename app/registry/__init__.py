"""The client of the schema registry, and its cache."""
