"""Spares each request the work that Flask does for features that the gateway does not have.

For a post of one record, that work would cost more than all of the gateway's checks together.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from flask import Flask, Request, Response
from flask.sessions import NullSession, SessionInterface
from werkzeug.routing import Map, MapAdapter

#: Room for every topic of a large site. A path that matches nothing is not kept.
_MOST_ROUTES = 1024


class Reply(Response):
    """A complete body that needs no redirect, range or cache handling."""

    def __call__(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        start_response(self.status, self.headers.to_wsgi_list())
        return [] if environ["REQUEST_METHOD"] == "HEAD" else self.response  # type: ignore[return-value]


class _NoSessions(SessionInterface):
    _null = NullSession()

    def open_session(self, app: Flask, request: Request) -> NullSession:
        return self._null


class _Matched:
    """Stands in for a MapAdapter whose route has been found before."""

    def __init__(self, adapter: MapAdapter) -> None:
        self._rule, self._arguments = adapter.match(return_rule=True)
        self.allowed_methods = adapter.allowed_methods

    def match(self, return_rule: bool) -> tuple[Any, dict[str, Any]]:
        return self._rule, dict(self._arguments)


def trim(app: Flask) -> None:
    routes: Map = app.url_map

    @lru_cache(_MOST_ROUTES)
    def matched(method: str, path: str) -> _Matched:
        # Flask takes an HTTPException from here as the request's routing error.
        return _Matched(routes.bind("", path_info=path, default_method=method))

    def create_url_adapter(request: Request | None) -> Any:
        return None if request is None else matched(request.method, request.path)

    app.create_url_adapter = create_url_adapter  # type: ignore[method-assign]
    # No view is a coroutine.
    app.ensure_sync = lambda func: func  # type: ignore[method-assign]
    app.session_interface = _NoSessions()
