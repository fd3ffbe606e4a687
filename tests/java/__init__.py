"""Small Java programs, each with the Python function that runs it."""
