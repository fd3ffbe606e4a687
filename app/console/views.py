"""The console's pages, its CSV export and its JSON route. Ids travel in the query string."""

import time
from dataclasses import dataclass
from typing import Any, get_args

from flask import Blueprint, Response, abort, current_app, g, render_template, request, url_for
from msgspec.json import encode
from msgspec.structs import replace
from werkzeug.utils import secure_filename

from app.activity.summary import (
    DEFAULT_SILENCE,
    Project,
    Selection,
    State,
    duration_ms,
    joined,
    row_as_json,
)
from app.blocks.format import Block
from app.console.access import Reader
from app.console.caches import LocalCaches
from app.console.export import participants_csv
from workers.telemetry.activity.format import DAY_MS, KEPT_DAYS, NONE

bp = Blueprint("pages", __name__)

PAGE_SIZE = 100
_DEFAULT_DAYS = 30
#: The parameters that a link to another view of the same project carries along.
_KEPT = ("project", "rehearsal", "days", "silent", "state", "search", "user", "issuer")


@dataclass(frozen=True, slots=True)
class Query:
    """What a request asks for, within what its reader may see."""

    selection: Selection
    shown: range
    silence: str
    page: int
    now_ms: int


def caches() -> LocalCaches:
    installed: LocalCaches = current_app.extensions["caches"]
    return installed


@bp.get("/")
def projects() -> str:
    query = _query()
    found = _projects(query)
    if len(found) == 1:
        return _project_page(query, found[0])
    return render_template("projects.html", query=query, projects=found)


@bp.get("/project")
def project() -> str:
    query = _query(needs_project=True)
    wanted = query.selection.project, query.selection.is_rehearsal
    found = next((each for each in _projects(query) if each[:2] == wanted), None)
    if found is None:
        abort(404, f"This project has had no activity in the last {KEPT_DAYS} days.")
    return _project_page(query, found)


@bp.get("/project.csv")
def export() -> Response:
    query = _query(needs_project=True)
    selection = query.selection
    participants = caches().activity.participants(selection)
    content = participants_csv(participants, query.shown, selection.silent_before_ms)
    name = secure_filename(selection.project or "") or "participants"
    name += "-rehearsal" if selection.is_rehearsal else ""
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return Response(content, mimetype="text/csv", headers=headers)


@bp.get("/participant")
def participant() -> str:
    query, local = _query(needs_project=True), caches()
    ids = {name: request.args.get(name, NONE) for name in ("user", "issuer")}
    selection = replace(query.selection, search="", states=(), **ids)
    found = next(local.activity.participants(selection), None)
    if found is None:
        abort(404, f"This participant has had no activity in the last {KEPT_DAYS} days.")
    name, rows = found.name, joined(local.activity.rows(found, by_day=True))
    named = [("user", name.user), ("project", name.project)]
    named += [("source", source) for source in dict.fromkeys(row.source for row in rows)]
    blocks: list[Block] = [block for each in named if (block := (local.blocks or {}).get(each))]
    waiting = None
    if local.quarantine is not None:
        waiting = local.quarantine.get((name.project, name.user), [])
    return render_template(
        "participant.html", query=query, who=found, rows=rows, blocks=blocks, waiting=waiting
    )


@bp.get("/api/status")
def api_status() -> Response:
    query, store = _query(), caches().activity
    selection = replace(query.selection, user=request.args.get("user"))
    found = list(store.participants(selection, PAGE_SIZE + 1, (query.page - 1) * PAGE_SIZE))
    objects = [
        row_as_json(each.name, row) | {"state": each.state(selection.silent_before_ms)}
        for each in found[:PAGE_SIZE]
        for row in store.rows(each)
    ]
    following = link("pages.api_status", page=query.page + 1) if found[PAGE_SIZE:] else None
    return Response(encode({"rows": objects, "next": following}), mimetype="application/json")


@bp.app_template_global()
def link(endpoint: str, **changes: Any) -> str:
    """Make a URL with this request's parameters, changed as given. None removes one."""
    kept: dict[str, Any] = {name: request.args[name] for name in _KEPT if name in request.args}
    return url_for(endpoint, **kept | g.get("link_defaults", {}) | changes)


def _projects(query: Query) -> list[Project]:
    return caches().activity.projects(query.selection.visible, query.selection.silent_before_ms)


def _project_page(query: Query, chosen: Project) -> str:
    store = caches().activity
    g.link_defaults = {"project": chosen.name, "rehearsal": 1 if chosen.is_rehearsal else None}
    selection = replace(query.selection, project=chosen.name, is_rehearsal=chosen.is_rehearsal)
    count = store.count(selection)
    pages = max(1, -(-count // PAGE_SIZE))
    page = min(query.page, pages)
    return render_template(
        "project.html",
        query=query,
        project=chosen,
        participants=list(store.participants(selection, PAGE_SIZE, (page - 1) * PAGE_SIZE)),
        count=count,
        page=page,
        pages=pages,
    )


def _query(*, needs_project: bool = False) -> Query:
    reader: Reader = g.reader
    given, now_ms = request.args, time.time_ns() // 1_000_000
    name = given.get("project", NONE if needs_project else None)
    # The answer is the same whether or not the project exists.
    if name is not None and not reader.may_see(name):
        abort(403, "You have no staff role in this project.")
    silence, states = given.get("silent", DEFAULT_SILENCE), given.getlist("state")
    try:
        silent_before_ms = now_ms - duration_ms(silence)
    except ValueError as error:
        abort(400, f"The parameter silent {error}.")
    known: list[State] = [state for state in get_args(State) if state in states]
    if len(known) < len(set(states)):
        abort(400, "The parameter state must be stuck, silent or sending.")
    selection = Selection(
        silent_before_ms=silent_before_ms,
        is_rehearsal=given.get("rehearsal") in ("1", "true"),
        visible=reader.projects,
        project=name,
        search=given.get("search", "").strip(),
        states=known,
    )
    days, today = _number("days", _DEFAULT_DAYS, KEPT_DAYS), now_ms // DAY_MS
    shown = range(today - days + 1, today + 1)
    return Query(selection, shown, silence, _number("page", 1, 1_000_000), now_ms)


def _number(name: str, default: int, highest: int) -> int:
    number = request.args.get(name, type=int) if name in request.args else default
    if number is None or not 1 <= number <= highest:
        abort(400, f"The parameter {name} must be a whole number from 1 to {highest}.")
    return number
