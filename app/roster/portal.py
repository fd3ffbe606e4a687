"""Reads the roster from ManagementPortal.

Its replies hold personal data that nobody asked for. Only the members that are declared here are
decoded, and no message quotes a reply or its `Link` header.
"""

import time
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from itertools import count
from typing import TypeVar
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Struct

from app.client_token import fetch_client_token
from app.config import PortalSettings
from app.fetch import FetchError, HttpClient
from app.roster.format import VERSION, Device, Project, Roster, Subject

T = TypeVar("T")

AUDIENCE = "res_ManagementPortal"
SCOPES = "PROJECT.READ SUBJECT.READ SOURCETYPE.READ"
_PAGE_SIZE = 200
_MAX_PAGES = 5000
_MAX_REPLY_BYTES = 32 * 1024 * 1024
_TIMEOUT_S = 20.0
_ACTIVE, _INACTIVE = "ROLE_PARTICIPANT", "ROLE_INACTIVE_PARTICIPANT"


class PortalError(Exception):
    """One line that says why the roster cannot be read."""


class _Organization(Struct):
    name: str | None = None


class _Project(Struct, rename="camel"):
    project_name: str
    project_status: str | None = None
    organization: _Organization | None = None


class _SourceData(Struct):
    topic: str | None = None


class _SourceType(Struct, rename="camel"):
    id: int
    source_data: list[_SourceData] | None = None


class _Source(Struct, rename="camel"):
    source_id: str
    source_type_id: int | None = None
    source_type_producer: str | None = None
    source_type_model: str | None = None
    assigned: bool | None = None


class _Role(Struct, rename="camel"):
    project_name: str | None = None
    authority_name: str | None = None


class _Subject(Struct, rename="camel"):
    id: int
    login: str
    status: str
    enrollment_date: datetime | None = None
    roles: list[_Role] | None = None
    sources: list[_Source] | None = None


def fetch_roster(portal: PortalSettings) -> Roster:
    """Return the whole roster, or raise PortalError. This blocks."""
    with closing(HttpClient(max_bytes=_MAX_REPLY_BYTES)) as http:
        try:
            api, read_ms = _Api(http, portal), time.time_ns() // 1_000_000
            topics = {
                each.id: sorted({data.topic for data in each.source_data or () if data.topic})
                for each in api.pages("source-types", list[_SourceType])
            }
            projects = {
                each.project_name: _project(api, each)
                for each in api.pages("projects", list[_Project])
            }
        except FetchError as error:
            raise PortalError(str(error)) from None
    return Roster(VERSION, read_ms, projects, topics)


def _project(api: "_Api", project: _Project) -> Project:
    subjects, name = {}, project.project_name
    for subject in api.subjects(name):
        roles = {role.authority_name for role in subject.roles or () if role.project_name == name}
        has_moved = _INACTIVE in roles and _ACTIVE not in roles
        enrolled = subject.enrollment_date
        subjects[subject.login] = Subject(
            int(enrolled.timestamp() * 1000) if enrolled else 0,
            "MOVED" if has_moved else subject.status,
            {s.source_id: _device(s) for s in subject.sources or () if s.assigned is not False},
        )
    organization = project.organization.name if project.organization else None
    return Project(organization, project.project_status == "ENDED", subjects)


def _device(source: _Source) -> Device:
    words = filter(None, (source.source_type_producer, source.source_type_model))
    return Device(" ".join(words), source.source_type_id)


class _Api:
    def __init__(self, http: HttpClient, portal: PortalSettings) -> None:
        self._http, self._url = http, portal.url
        # The portal's own server grants a client all that it has. Hydra must be asked for it.
        form = {"audience": AUDIENCE, "scope": SCOPES} if portal.token_url else {}
        token_url = portal.token_url or f"{portal.url}/oauth/token"
        token = fetch_client_token(http, token_url, portal.client_id, portal.client_secret, form)
        self._headers = {"Accept": "application/json", "Authorization": token.header}

    def pages(self, path: str, kind: type[list[T]]) -> Iterator[T]:
        for page in count():
            items, has_next = self._get(path, {"page": page, "size": _PAGE_SIZE}, kind, page)
            yield from items
            if not (items and has_next):
                return

    def subjects(self, project: str) -> Iterator[_Subject]:
        """This list's links and totals are wrong, so it is walked by id until a page is empty."""
        path = f"projects/{quote(project, safe='')}/subjects"
        query: dict[str, object] = {"size": _PAGE_SIZE, "authority": (_ACTIVE, _INACTIVE)}
        for page in count():
            if not (items := self._get(path, query, list[_Subject], page)[0]):
                return
            yield from items
            query["last.id"] = items[-1].id

    def _get(
        self, path: str, query: dict[str, object], kind: type[list[T]], page: int
    ) -> tuple[list[T], bool]:
        """Return the items, and whether the reply links to a next page."""
        if page >= _MAX_PAGES:
            raise PortalError(f"/api/{path} has more than {_MAX_PAGES} pages")
        url = f"{self._url}/api/{path}?{urlencode(query, doseq=True)}"
        reply = self._http.get(url, self._headers, timeout_s=_TIMEOUT_S)
        if reply.status != 200:
            lacks = {401: f"the resource {AUDIENCE}", 403: f"the scopes {SCOPES}"}.get(reply.status)
            advice = f"; the client needs {lacks}" if lacks else ""
            raise PortalError(f"/api/{path} answered {reply.status}{advice}")
        try:
            items = msgspec.json.decode(reply.body, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise PortalError(f"the reply of /api/{path} is not as expected: {error}") from None
        return items, 'rel="next"' in reply.headers.get("Link", "")
