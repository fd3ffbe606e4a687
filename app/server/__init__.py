"""Running under gunicorn: the master's hooks, and a worker that no client can stall."""
