"""The blueprint of the REST routes, and what it does before any of them."""

from collections.abc import Callable

from flask import Blueprint, Response

from app.auth.blueprint import View
from app.current import this_app, this_g, this_request
from app.proxy import media
from app.proxy.replies import failure_reply

bp = Blueprint("proxy", __name__)
bp.app_errorhandler(Exception)(failure_reply)


def media_types(
    takes: tuple[str, ...] = (), gives: tuple[str, ...] = media.REPLY_TYPES
) -> Callable[[View], View]:
    """Declare a view's media types. They are checked before the token, as RADAR-Gateway does."""

    def mark(view: View) -> View:
        vars(view)["media_types"] = takes, gives
        return view

    return mark


def current_media() -> media.Media:
    negotiated: media.Media = this_g().media
    return negotiated


@bp.before_app_request
def _negotiate() -> Response | None:
    app, request = this_app(), this_request()
    rule = request.url_rule
    if rule is None:
        return None
    if request.method == "OPTIONS" and getattr(rule, "provide_automatic_options", False):
        allowed = app.make_default_options_response().allow
        return Response(status=204, headers={"Allow": ",".join(sorted(allowed))})
    if types := getattr(app.view_functions[rule.endpoint], "media_types", None):
        this_g().media = media.negotiate(request.environ, *types)
    return None
