"""A stand-in for ManagementPortal 3.0.0, with the oddities that spec/managementportal.md lists."""

import secrets
import time
from urllib.parse import urlencode

from flask import abort, jsonify, redirect, request
from joserfc import jwt
from werkzeug.exceptions import NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from app.demo.issuer import Issuer, _client_credentials
from app.terminal import utc_text

BASE = "/managementportal"
#: Every subject has this in each of its members that may not be kept.
PERSONAL = "Personal-Detail"
TYPES = {
    "phone": (1, "ANDROID", "PHONE", ["steps"]),
    "watch": (2, "Empatica", "E4", ["pulse"]),
    "fitbit": (3, "Fitbit", "Charge", ["connect_fitbit_steps", "connect_fitbit_sleep"]),
    "garmin": (4, "Garmin", "Vivo", None),
}
_LOGIN_FORM = '<form method="post"><input id="username" name="username"></form>'


class Portal(Issuer):
    def __init__(self) -> None:
        super().__init__()
        self.client_id = "console"
        self.scopes = ["PROJECT.READ", "SUBJECT.READ", "SOURCETYPE.READ"]
        self.audience = "res_ManagementPortal"
        self.redirect_uris = []
        self.projects, self.staff = {}, {}
        #: Requests whose path and query contain this get 500.
        self.failing = None
        self._sessions, self._codes, self._last_id = {}, {}, 0
        self.app.before_request(self._guard)
        self.app.route("/oauth/authorize", methods=["GET", "POST"])(self._authorize)
        self.app.route("/api/logout", methods=["GET", "POST"])(self._logout)
        self.app.wsgi_app = DispatcherMiddleware(NotFound(), {BASE: self.app.wsgi_app})

    @property
    def url(self):
        return super().url + BASE

    def section(self, **more: object) -> dict:
        return {"url": self.url, "clientId": "console", "clientSecret": self.client_secret} | more

    def add_project(self, name, organization="main", status="ONGOING"):
        named = {"projectName": name, "organization": {"name": organization}}
        self.projects[name] = named | {"projectStatus": status, "groups": [], "sourceTypes": []}
        self.subjects.setdefault(name, [])

    def enrol(
        self, user: str, *devices, project="radar", days_ago=60, status="ACTIVATED", moved=False
    ):
        """A device is a source id that starts with the name of its type."""
        if project not in self.projects:
            self.add_project(project)
        self._last_id += 3
        roles = [(project, "ROLE_PARTICIPANT")]
        if moved:
            roles = [(project, "ROLE_INACTIVE_PARTICIPANT"), ("elsewhere", "ROLE_PARTICIPANT")]
        subject = {
            "id": self._last_id,
            "login": user,
            "status": status,
            "enrollmentDate": utc_text(time.time() - days_ago * 86400).replace("Z", ".123456Z"),
            "group": None,
            "roles": [{"projectName": name, "authorityName": role} for name, role in roles],
            "sources": [] if status == "DISCONTINUED" else list(map(_source, devices)),
            "attributes": {"Human-readable-identifier": PERSONAL},
        }
        personal = ("personName", "dateOfBirth", "externalId", "externalLink")
        self.subjects[project].append(subject | dict.fromkeys(personal, PERSONAL))

    def client_token(self, **claims):
        return super().client_token(**{"aud": self.audience, "scope": self.scopes} | claims)

    def _guard(self):
        if self.failing is not None and self.failing in request.full_path:
            abort(500)
        if request.path.startswith("/.well-known"):
            abort(401)

    def _require(self, scope):
        token = request.authorization.token if request.authorization else abort(401)
        claims = jwt.decode(token, self._key).claims
        if claims["aud"] != "res_ManagementPortal":
            abort(401)
        if scope not in claims["scope"]:
            abort(403)

    def _source_types(self):
        self._require("SOURCETYPE.READ")
        return _page(
            {"id": id_, "producer": producer, "model": model, "catalogVersion": "1.0.0"}
            | ({"sourceData": [{"topic": t, "frequency": None} for t in topics]} if topics else {})
            for id_, producer, model, topics in TYPES.values()
        )

    def _projects(self):
        self._require("PROJECT.READ")
        return _page(self.projects.values())

    def _subjects(self, project):
        self._require("SUBJECT.READ")
        size, page = request.args.get("size", 20, int), request.args.get("page", 0, int)
        if not size:
            abort(500)
        wanted = request.args.getlist("authority") or ["ROLE_PARTICIPANT"]
        found = [
            subject
            for subject in (self.subjects[project] if project in self.projects else abort(404))
            if subject["id"] > request.args.get("last.id", 0, int)
            and subject["roles"][0]["authorityName"] in wanted
        ]
        reply = jsonify(items := found[page * size : (page + 1) * size])
        reply.headers["X-Total-Count"] = len(found)
        if items:
            query = {"page": page + 1, "last.id": items[-1]["id"], "last.externalId": PERSONAL}
            reply.headers["Link"] = f'<{request.path}?{urlencode(query)}>; rel="next"'
        return reply

    def _authorize(self):
        given, session = request.args, request.cookies.get("JSESSIONID")
        if request.method == "POST":
            self._sessions[session := secrets.token_hex()] = request.form["username"]
        # The portal looks at the request only once somebody has logged in.
        if session not in self._sessions:
            return _LOGIN_FORM
        if given["client_id"] != self.client_id or given["redirect_uri"] not in self.redirect_uris:
            abort(400)
        if "openid" in given.get("scope", ""):
            answer = {"error": "invalid_scope"}
        else:
            self._codes[code := secrets.token_hex()] = (
                self._sessions[session],
                given["redirect_uri"],
            )
            answer = {"code": code}
        reply = redirect(f"{given['redirect_uri']}?{urlencode(answer | {'state': given['state']})}")
        reply.set_cookie("JSESSIONID", session or "", path=BASE, httponly=True)
        return reply

    def _logout(self):
        self._sessions.pop(request.cookies.get("JSESSIONID"), None)
        return ""

    def _grant(self):
        if _client_credentials() != (self.client_id, self.client_secret):
            return {"error": "unauthorized"}, 401
        if request.form["grant_type"] == "client_credentials":
            return {"access_token": self.client_token(), "token_type": "bearer"}
        user, redirect_uri = self._codes.pop(request.form["code"], None) or abort(500)
        if request.form["redirect_uri"] != redirect_uri:
            abort(400)
        claims = {
            "aud": self.audience,
            "scope": self.scopes,
            "sources": [],
            "roles": self.staff[user],
        }
        token = self.token(sub=user, user_name=user, authorities=[], **claims)
        return {"access_token": token, "token_type": "bearer", "expires_in": 900}


def _source(id_):
    type_id, producer, model, _ = TYPES[id_.partition("-")[0]]
    kind = {"sourceTypeId": type_id, "sourceTypeProducer": producer, "sourceTypeModel": model}
    return kind | {"sourceId": id_, "assigned": True, "sourceName": PERSONAL, "attributes": {}}


def _page(items):
    items, page = list(items), request.args.get("page", 0, int)
    size = min(2000, request.args.get("size", 2000, int))
    reply = jsonify(items[page * size : (page + 1) * size])
    reply.headers["X-Total-Count"] = len(items)
    if len(items) > (page + 1) * size:
        reply.headers["Link"] = f'<{request.path}?page={page + 1}&size={size}>; rel="next"'
    return reply
