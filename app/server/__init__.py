"""Running under gunicorn: its settings, the master's hooks, and the worker class."""
