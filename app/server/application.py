"""Runs the gateway under gunicorn, with no configuration file of gunicorn's own."""

from flask import Flask
from gunicorn.app.base import BaseApplication

from app.server.handover import served_app
from app.server.master import gunicorn_settings


class Server(BaseApplication):  # type: ignore[misc]
    def load_config(self) -> None:
        for name, value in gunicorn_settings().items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        return served_app()
