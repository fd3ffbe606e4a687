"""`python -m app.server` is `gunicorn -c gunicorn.conf.py wsgi:app` without the checkout."""

from app.server.application import Server

Server().run()
