"""Authenticates every route of the application, unless its view is marked `public`."""

from collections.abc import Callable
from typing import TypeVar

from flask import Blueprint

from app.auth.bearer import Authenticator
from app.auth.sender import Sender
from app.current import this_app, this_g, this_request

View = TypeVar("View", bound=Callable[..., object])


def public(when: Callable[[], bool] = lambda: True) -> Callable[[View], View]:
    """Mark a view as one that needs no token, always or while `when` says so."""

    def mark(view: View) -> View:
        vars(view)["is_public"] = when
        return view

    return mark


def auth_blueprint(authenticator: Authenticator) -> Blueprint:
    bp = Blueprint("auth", __name__)

    @bp.before_app_request
    def authenticate() -> None:
        request = this_request()
        # A request that matches no route is about to get its 404 or 405.
        if (rule := request.url_rule) is None:
            return
        is_public = getattr(this_app().view_functions[rule.endpoint], "is_public", None)
        if not (is_public and is_public()):
            g = this_g()
            g.sender = authenticator.sender(request.environ, g.deadline)

    return bp


def current_sender() -> Sender:
    """Who sent this request. A public view has none."""
    sender: Sender = this_g().sender
    return sender
