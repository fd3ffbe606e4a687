"""The entry point for gunicorn and for the `flask` command."""

from app.server.handover import served_app

app = served_app()
