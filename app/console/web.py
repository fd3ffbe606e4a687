"""The console's Flask application: its guards, its access log, and its login and error pages."""

import json
import logging
import time
from urllib.parse import urlsplit

from flask import (
    Blueprint,
    Flask,
    abort,
    g,
    jsonify,
    render_template,
    request,
    url_for,
)
from flask.typing import ResponseReturnValue
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from app.config import Settings
from app.console import heat_map, views, wording
from app.console.access import Access, Reader
from app.console.caches import LocalCaches
from app.console.explanations import explain
from app.console.login import Login, PortalLogin
from app.terminal import printable, utc_text

log = logging.getLogger(__name__)

_LOOPBACK = {"localhost", "127.0.0.1", "::1"}
_PUBLIC = {"static", "login.callback", "login.logout"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def create_console(
    caches: LocalCaches, *, secret: str | None, cookie_key: bytes, label: str | None = None
) -> Flask:
    """`secret` is the one in the link, or None where people log in."""
    settings, console = caches.settings, caches.settings.console
    app = Flask(__name__, static_url_path=f"{console.prefix}/static")
    app.config.update(
        SECRET_KEY=cookie_key,
        # Browsers share cookies between the ports of a host.
        SESSION_COOKIE_NAME=f"sluicegate_{console.address[1]}",
        SESSION_COOKIE_PATH=console.prefix or "/",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_COOKIE_SECURE=(console.origin or "").startswith("https:"),
    )
    app.extensions["caches"] = caches
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.filters["printable"] = printable
    app.jinja_env.globals.update(
        caches=caches, explain=explain, axis=heat_map.axis, label=label, words=wording
    )
    access = Access(app, settings, secret)
    app.before_request(_Guard(settings, access, caches).check)
    app.after_request(_add_headers)
    app.register_error_handler(HTTPException, _failure)
    app.after_request(_log_access)

    # A probe does not know under which path a proxy serves the pages.
    @app.get("/health")
    @app.get(f"{console.prefix}/health")
    def health() -> dict[str, bool]:
        return {"loaded": caches.is_loaded}

    app.register_blueprint(views.bp, url_prefix=console.prefix)
    if access.login:
        app.register_blueprint(_login_routes(access.login), url_prefix=console.prefix)
    return app


class _Guard:
    """Runs before every view, so that a new one is closed unless it is listed as public."""

    def __init__(self, settings: Settings, access: Access, caches: LocalCaches) -> None:
        self._hosts = {*_LOOPBACK, settings.console.address[0]} - {"0.0.0.0", "::"}
        if origin := settings.console.origin:
            self._hosts.add(urlsplit(origin).hostname or "")
        self._access = access
        self._caches = caches

    def check(self) -> ResponseReturnValue | None:
        if request.endpoint == "health":
            return None
        # Another site's page can point its own name at this address, and would share our origin.
        if urlsplit(f"//{request.host}").hostname not in self._hosts:
            abort(400, "The console is not served under this name. Set console.url to allow it.")
        if request.endpoint is None or request.endpoint in _PUBLIC:
            return None
        reader = self._reader()
        if reader is None:
            return self._ask_for_login()
        # This comes first, so that somebody who is blocked is logged, and can log out.
        g.reader = reader.with_projects_of_organizations(self._caches.roster)
        self._check_blocks(reader)
        if self._caches.is_loaded:
            return None
        if request.endpoint == "pages.api_status":
            abort(503, f"The console is loading: {self._caches.percent_loaded}%")
        return render_template("loading.html"), 503, {"Retry-After": "1"}

    def _reader(self) -> Reader | None:
        given = request.authorization
        if request.endpoint == "pages.api_status" and given and given.type == "bearer":
            return self._access.reader_of_token(given.token or "")
        return self._access.reader_of_page()

    def _ask_for_login(self) -> Response:
        if request.endpoint == "pages.api_status":
            abort(401, "The request has no bearer token")
        if self._access.login is None:
            abort(401, "Open the link that the console printed when it started.")
        if "X-Refresh" in request.headers:
            abort(401, "Your session has ended.")
        # The path has matched one of our routes, so it cannot lead to another site.
        next_path = request.full_path if len(request.full_path) < 1500 else request.path
        return self._access.login.begin(views.own_origin() + url_for("login.callback"), next_path)

    def _check_blocks(self, reader: Reader) -> None:
        if reader.user is None and reader.client_id is None:
            return
        if (blocks := self._caches.blocks) is None:
            abort(503, "The console has not read the list of blocks yet.")
        for name in (("user", reader.user or ""), ("client", reader.client_id or "")):
            if (block := blocks.get(name)) and reader.issued_at_epoch_s < block.cutoff:
                abort(403, "An operator has blocked this account.")


def _login_routes(login: Login) -> Blueprint:
    bp = Blueprint("login", __name__)
    bp.add_url_rule("/login/callback", "callback", login.finish)

    @bp.post("/logout")
    def logout() -> str:
        if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
            abort(403, "Only the console's own button can log you out.")
        url = login.end()
        # ManagementPortal answers its logout with an empty page. If it has our origin, the page's
        # script calls it instead, and the person stays here. Otherwise the browser goes there.
        is_fetched = isinstance(login, PortalLogin) and f"{url}".startswith(
            views.own_origin() + "/"
        )
        return render_template("logged_out.html", provider_url=url, is_fetched=is_fetched)

    return bp


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    if request.endpoint != "static":
        response.headers["Cache-Control"] = "no-store"
    return response


def _log_access(response: Response) -> Response:
    """Log who has viewed or exported what. The secret link's holder has no name."""
    if reader := g.get("reader"):
        given = {
            name: request.args[name][:300] for name in views.PARAMETERS if name in request.args
        }
        line = {"time": utc_text(time.time()), "reader": reader.user, "name": reader.name}
        line |= {"client_id": reader.client_id, "path": request.path, "query": given}
        log.info("access %s", json.dumps(line | {"status": response.status_code}))
    return response


def _failure(error: HTTPException) -> ResponseReturnValue:
    status = error.code or 500
    if request.endpoint != "pages.api_status":
        return render_template("failure.html", error=error), status
    body = jsonify(error=error.name.lower().replace(" ", "_"), error_description=error.description)
    return body, status, {"WWW-Authenticate": "Bearer"} if status == 401 else {}
