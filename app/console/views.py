"""The console's pages, its CSV exports and its JSON route. Ids travel in the query string."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import msgspec
from flask import (
    Blueprint,
    Response,
    abort,
    current_app,
    g,
    redirect,
    render_template,
    request,
    url_for,
)
from flask.typing import ResponseReturnValue
from werkzeug.utils import secure_filename

from app.activity.summary import Participant, Row, rows_by_topic
from app.config.console import duration_ms
from app.console.access import Reader
from app.console.attention import DEFAULT_SILENCE, REASONS, STATES, Assessment, Attention
from app.console.caches import LocalCaches
from app.console.export import days_csv, json_rows, participants_csv
from app.console.heat_map import HeatRow, heat_row
from app.console.problems import causes
from workers.telemetry.activity.format import DAY_MS, KEPT_DAYS, NONE

bp = Blueprint("pages", __name__)

PAGE_SIZE = 100
_DEFAULT_DAYS = 30
#: The parameters that a link to another view of the same project carries along.
PARAMETERS = (
    *("project", "user", "issuer", "rehearsal", "days", "silent", "topic"),
    *("show", "state", "search"),
)
#: The groups of participants that the parameter `show` chooses from.
_GROUPS: dict[str, Callable[[Assessment], bool]] = {
    "call": lambda each: each.needs_call,
    "others": lambda each: not (each.needs_call or each.left),
    "left": lambda each: bool(each.left),
    "all": lambda _: True,
}


@dataclass(frozen=True, slots=True)
class Query:
    """What a request asks for, within what its reader may see."""

    attention: Attention
    project: str | None
    shown: range
    silence: str
    topic: str | None
    show: str
    states: list[str]
    search: str

    @property
    def now_ms(self) -> int:
        return self.attention.now_ms

    def has(self, each: Assessment) -> bool:
        if self.search and _folded(self.search) not in _folded(each.who.name.user):
            return False
        if self.states and set(self.states).isdisjoint(each.states):
            return False
        return _GROUPS[self.show](each) if self.show in _GROUPS else self.show in each.reasons

    def everybody(self) -> list[Assessment]:
        if self.project is None or self.project not in self.attention.projects:
            abort(404, f"This project has had no activity in the last {KEPT_DAYS} days.")
        return self.attention.assess(self.project)

    def last_measured_ms(self, each: Assessment) -> int:
        streams = each.who.streams
        return max((s.newest_ms for s in streams if self.topic in (None, s.topic)), default=0)

    def heat(self, streams: dict[str, Iterable[Row]]) -> HeatRow:
        return heat_row(streams, self.shown, self.attention.as_of_ms // DAY_MS)

    def heat_of(self, each: Assessment) -> HeatRow:
        topics = rows_by_topic(each.who.rows())
        return self.heat({t: own.values() for t, own in topics.items() if self.topic in (None, t)})


def caches() -> LocalCaches:
    installed: LocalCaches = current_app.extensions["caches"]
    return installed


@bp.get("/")
def projects() -> ResponseReturnValue:
    query, reader = _query(), g.reader
    asked = query.attention
    other = Attention(caches(), asked.silence_ms, is_rehearsal=not asked.is_rehearsal)
    kinds = [other, asked] if asked.is_rehearsal else [asked, other]
    found = [(kind, name) for kind in kinds for name in kind.projects if reader.may_see(name)]
    if len(found) == 1:
        ((kind, name),) = found
        return redirect(link("pages.project", project=name, rehearsal=kind.is_rehearsal or None))
    listed = [(kind.is_rehearsal, name, _group_sizes(kind.assess(name))) for kind, name in found]
    return render_template("projects.html", query=query, projects=listed)


@bp.get("/project")
def project() -> str:
    default_group = "all" if "state" in request.args else "call"
    query = _query(NONE, show=default_group)
    everybody = query.everybody()
    chosen = list(filter(query.has, everybody))
    pages = max(1, -(-len(chosen) // PAGE_SIZE))
    page = min(_number("page", 1, 1_000_000), pages)
    return render_template(
        "project.html",
        query=query,
        default_group=default_group,
        sizes=_group_sizes(everybody),
        topics=sorted({stream.topic for each in everybody for stream in each.who.streams}),
        participants=chosen[(page - 1) * PAGE_SIZE : page * PAGE_SIZE],
        count=len(chosen),
        page=page,
        pages=pages,
    )


@bp.get("/problems")
def problems() -> str:
    query = _query(NONE)
    found = causes(query.attention, query.everybody(), query.shown[0] * DAY_MS)
    return render_template("problems.html", query=query, causes=found)


@bp.get("/project.csv")
def export() -> Response:
    query = _query(NONE)
    chosen = filter(query.has, query.everybody())
    return _download(query, "", "".join(participants_csv(query.attention, chosen, query.shown)))


@bp.get("/days.csv")
def export_days() -> Response:
    query, latest = _query(NONE), caches().activity.participants
    names = [each.who.name for each in query.everybody() if query.has(each)]
    # This download can take long. Holding on to everybody's counts would double the memory, since
    # they are replaced meanwhile, so each is looked up when its turn comes.
    chosen = (latest.get(name) or Participant(name) for name in names)
    lines = days_csv(chosen, query.shown, query.topic, query.attention.warnings)
    return _download(query, "days", lines)


@bp.get("/participant")
def participant() -> str:
    query, issuer = _query(NONE), request.args.get("issuer", NONE)
    namesakes = query.attention.assess(query.project or NONE, request.args.get("user", NONE))
    found = next((each for each in namesakes if each.who.name.issuer == issuer), None)
    if found is None:
        abort(404, f"This participant has had no activity in the last {KEPT_DAYS} days.")
    name, rows = found.who.name, found.rows()
    named = [("user", name.user), ("project", name.project)]
    named += [("source", source) for source in dict.fromkeys(row[0] for row in rows)]
    blocks = [block for each in named if (block := query.attention.blocks.get(each))]
    # A row that holds only refusals which are over is left to the page's history.
    rows = [each for each in rows if each[2].records or each[2].quarantined or each[3]]
    return render_template("participant.html", query=query, each=found, rows=rows, blocks=blocks)


@bp.get("/api/status")
def api_status() -> Response:
    """A page begins after a participant's name, so a change of state moves nobody between pages."""
    query, user = _query(), request.args.get("user")
    try:
        after = msgspec.json.decode(request.args.get("after", "[]"), type=tuple[str, ...])
    except msgspec.DecodeError:
        abort(400, "The parameter after must be as the member next gives it.")
    attention = query.attention
    found = (
        each
        for name in attention.projects
        if query.project in (None, name) and g.reader.may_see(name) and (name,) >= after[:1]
        for each in sorted(attention.assess(name, user), key=_cursor)
        if _cursor(each) > after and query.has(each)
    )
    page, following = list(islice(found, PAGE_SIZE)), None
    if next(found, None):
        path = link("pages.api_status", after=msgspec.json.encode(_cursor(page[-1])).decode())
        following = own_origin() + path
    rows = [row for each in page for row in json_rows(attention, each)]
    body = {"rows": rows, "next": following, "warnings": attention.warnings}
    return Response(msgspec.json.encode(body), mimetype="application/json")


@bp.app_template_global()
def link(endpoint: str, **changes: Any) -> str:
    """Make a URL with this request's parameters, changed as given. None removes one."""
    kept: dict[str, Any] = {name: request.args.getlist(name) for name in PARAMETERS}
    return url_for(endpoint, **kept | changes)


def own_origin() -> str:
    return caches().settings.console.origin or request.host_url.rstrip("/")


def _cursor(each: Assessment) -> tuple[str, ...]:
    return each.who.name.project, each.who.name.user, each.who.name.issuer


def _folded(text: str) -> str:
    """Drop letter case and accents, so that "jose" finds "José"."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(char for char in letters if not unicodedata.combining(char))


def _group_sizes(everybody: list[Assessment]) -> Counter[str]:
    sizes: Counter[str] = Counter(r for each in everybody if each.needs_call for r in each.reasons)
    sizes.update({name: sum(map(has, everybody)) for name, has in _GROUPS.items()})
    return sizes


def _download(query: Query, kind: str, lines: str | Iterator[str]) -> Response:
    """The file is named after its filters, so that a part is not taken for the whole project."""
    words = [
        secure_filename(query.project or "") or "participants",
        "rehearsal" if query.attention.is_rehearsal else "",
        "" if query.show == "all" else query.show,
        "search" if query.search else "",
        kind,
    ]
    name = "-".join(filter(None, words))
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return Response(lines, mimetype="text/csv", headers=headers)


def _query(default_project: str | None = None, show: str = "all") -> Query:
    reader: Reader = g.reader
    given = request.args
    name = given.get("project", default_project)
    # The answer is the same whether or not the project exists.
    if name is not None and not reader.may_see(name):
        abort(403, "You have no staff role in this project.")
    silence, states = given.get("silent", DEFAULT_SILENCE), given.getlist("state")
    try:
        silence_ms = duration_ms(silence)
    except ValueError as error:
        abort(400, f"The parameter silent {error}.")
    if not set(states) <= set(STATES):
        abort(400, f"The parameter state must be one of {', '.join(STATES)}.")
    if (show := given.get("show", show)) not in (*_GROUPS, *REASONS):
        abort(400, f"The parameter show must be one of {', '.join((*_GROUPS, *REASONS))}.")
    if (search := given.get("search", "").strip()) and request.endpoint != "pages.api_status":
        # Somebody who types an id wants that participant, in whichever group they are.
        show, states = "all", []
    is_rehearsal = given.get("rehearsal", "").lower() in ("1", "true")
    attention = Attention(caches(), silence_ms, is_rehearsal=is_rehearsal)
    days, today = _number("days", _DEFAULT_DAYS, KEPT_DAYS), attention.now_ms // DAY_MS
    shown, topic = range(today - days + 1, today + 1), given.get("topic") or None
    return Query(attention, name, shown, silence, topic, show, states, search)


def _number(name: str, default: int, highest: int) -> int:
    number = request.args.get(name, type=int) if name in request.args else default
    if number is None or not 1 <= number <= highest:
        abort(400, f"The parameter {name} must be a whole number from 1 to {highest}.")
    return number
