"""The console's Flask application: its guards, its login routes and its error pages."""

import secrets
import time
from urllib.parse import urlsplit

from flask import (
    Blueprint,
    Flask,
    abort,
    g,
    jsonify,
    redirect,
    render_template,
    request,
    session,
    url_for,
)
from flask.typing import ResponseReturnValue
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from app.activity.summary import ago, iso_time
from app.config import Settings
from app.console import heat_map, views
from app.console.access import Access, Login, Reader
from app.console.caches import LocalCaches
from app.console.explanations import explain
from app.terminal import printable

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
    settings: Settings, caches: LocalCaches, *, secret: str | None, label: str | None = None
) -> Flask:
    """`secret` is the one in the link, or None where people log in."""
    console = settings.console
    app = Flask(__name__, static_url_path=f"{console.prefix}/static")
    app.config.update(
        SECRET_KEY=secrets.token_bytes(32),
        # Browsers share cookies between the ports of a host.
        SESSION_COOKIE_NAME=f"sluicegate_{console.address[1]}",
        SESSION_COOKIE_PATH=console.prefix or "/",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_COOKIE_SECURE=(console.origin or "").startswith("https:"),
    )
    app.extensions["caches"] = caches
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.filters.update(
        ago=ago, iso_time=iso_time, printable=printable, counted=heat_map.counted
    )
    app.jinja_env.globals.update(
        caches=caches,
        explain=explain,
        heat_map=heat_map,
        label=label,
        now=time.time,
    )
    access = Access(app, settings, secret)
    app.before_request(_Guard(settings, access, caches).check)
    app.after_request(_add_headers)
    app.register_error_handler(HTTPException, _failure)
    app.add_url_rule(f"{console.prefix}/health", "health", lambda: {"loaded": caches.is_loaded})
    app.register_blueprint(views.bp, url_prefix=console.prefix)
    if access.login:
        app.register_blueprint(_login_routes(access.login), url_prefix=console.prefix)
    return app


class _Guard:
    """Runs before every view, so that a new one is closed unless it is listed as public."""

    def __init__(self, settings: Settings, access: Access, caches: LocalCaches) -> None:
        self._origin = settings.console.origin
        self._hosts = {*_LOOPBACK, settings.console.address[0]} - {"0.0.0.0", "::"}
        if self._origin:
            self._hosts.add(urlsplit(self._origin).hostname or "")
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
        self._check_blocks(reader)
        g.reader = reader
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
        # The path has matched one of our routes, so it cannot lead to another site.
        session["next"] = request.full_path if len(request.full_path) < 1500 else request.path
        origin = self._origin or request.host_url.rstrip("/")
        return self._access.login.begin(origin + url_for("login.callback"))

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

    @bp.get("/login/callback")
    def callback() -> Response:
        login.finish()
        return redirect(session.pop("next", None) or url_for("pages.projects"))

    @bp.post("/logout")
    def logout() -> str:
        if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
            abort(403, "Only the console's own button can log you out.")
        return render_template("logged_out.html", provider_url=login.end())

    return bp


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    if request.endpoint != "static":
        response.headers["Cache-Control"] = "no-store"
    return response


def _failure(error: HTTPException) -> ResponseReturnValue:
    status = error.code or 500
    if request.endpoint != "pages.api_status":
        return render_template("failure.html", error=error), status
    body = jsonify(error=error.name.lower().replace(" ", "_"), error_description=error.description)
    return body, status, {"WWW-Authenticate": "Bearer"} if status == 401 else {}
