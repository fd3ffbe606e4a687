"""GATEWAY_CONFIG=gateway.yml gunicorn -c gunicorn.conf.py wsgi:app"""

from app.server.master import gunicorn_settings

globals().update(gunicorn_settings())
