"""The part of Confluent's schema registry API that gateways, apps and serializers call.

It takes every new version, whether or not that is compatible with the last.
"""

import json
import re
from typing import Any, NoReturn

from flask import Response, abort, make_response, request
from werkzeug.exceptions import HTTPException

from app.codec.errors import InvalidSchema
from app.codec.schema.parse import Schema, parse_schema
from app.demo.service import Service

#: Clients cannot post to a topic whose name starts with an underscore.
SUBJECT = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,248}-(key|value)")


class Registry(Service):
    def __init__(self) -> None:
        super().__init__()
        self._first_id = 1
        self._ids: dict[str, int] = {}
        self._texts: dict[int, str] = {}
        #: The schema ids of each subject, in the order of its versions.
        self._subjects: dict[str, list[int]] = {}
        self.app.get("/subjects")(self.subjects)
        self.app.get("/subjects/<path:subject>/versions")(self._list_versions)
        self.app.get("/subjects/<path:subject>/versions/<version>")(self._get_version)
        self.app.get("/schemas/ids/<int(signed=True):schema_id>")(self._get_schema)
        self.app.get("/subjects/<path:subject>/versions/<version>/schema")(self._version_text)
        self.app.get("/schemas/ids/<int:schema_id>/schema")(self._schema_text)
        self.app.get("/schemas/ids/<int:schema_id>/versions")(self._uses)
        self.app.get("/schemas/ids/<int:schema_id>/subjects")(self._subjects_of)
        self.app.get("/schemas/types", endpoint="types")(lambda: ["AVRO"])
        for path in ("/config", "/config/<path:_subject>"):
            self.app.get(path)(self._config)
        self.app.post("/subjects/<subject>")(self._look_up)
        self.app.post("/subjects/<subject>/versions")(self._add_version)
        self.app.register_error_handler(HTTPException, _http_error)

    def register(
        self, subject: str, schema: str | dict[str, Any] | list[Any], *, as_latest: bool = False
    ) -> int:
        """Make the schema the subject's next version, unless it is one already. Returns its id.

        With `as_latest`, an earlier version is added again, as when a developer undoes a change.
        """
        text = schema if isinstance(schema, str) else json.dumps(schema)
        canonical = self._canonical(text)
        with self._lock:
            schema_id = self._ids.setdefault(canonical, self._first_id + len(self._ids))
            self._texts.setdefault(schema_id, text)
            versions = self._subjects.get(subject, [])
            if schema_id not in (versions[-1:] if as_latest else versions):
                self._subjects[subject] = [*versions, schema_id]
            return schema_id

    def subjects(self) -> list[str]:
        with self._lock:
            return sorted(self._subjects)

    def latest(self, subject: str) -> dict[str, Any]:
        return self._get_version(subject, "latest")

    def _canonical(self, text: str) -> str:
        """Schemas share an id if this text is the same for them."""
        return json.dumps(json.loads(text), sort_keys=True)

    def _list_versions(self, subject: str) -> list[int]:
        return list(range(1, len(self._ids_of(subject)) + 1))

    def _get_version(self, subject: str, version: str) -> dict[str, Any]:
        ids = self._ids_of(subject)
        if version in ("latest", "-1"):
            version = str(len(ids))
        if not re.fullmatch(r"[0-9]{1,10}", version) or not 0 < int(version) < 2**31:
            refuse(42202, "A version is a number from 1 to 2^31-1, or latest")
        if (number := int(version)) > len(ids):
            refuse(40402, f"Version {number} not found.")
        found = ids[number - 1]
        return {"subject": subject, "version": number, "id": found, "schema": self._texts[found]}

    def _get_schema(self, schema_id: int) -> dict[str, Any]:
        if schema_id not in self._texts:
            refuse(40403, "Schema not found")
        return {"schema": self._texts[schema_id]}

    def _version_text(self, subject: str, version: str) -> Response:
        return self._schema_text(self._get_version(subject, version)["id"])

    def _schema_text(self, schema_id: int) -> Response:
        return Response(self._get_schema(schema_id)["schema"], mimetype="application/json")

    def _uses(self, schema_id: int) -> list[dict[str, Any]]:
        # This refuses an unknown id, which would otherwise get an empty list.
        self._get_schema(schema_id)
        return [
            {"subject": subject, "version": number}
            for subject in self.subjects()
            for number, found in enumerate(self._subjects[subject], 1)
            if found == schema_id
        ]

    def _subjects_of(self, schema_id: int) -> list[str]:
        return sorted({use["subject"] for use in self._uses(schema_id)})

    def _config(self, _subject: str = "") -> dict[str, str]:
        return {"compatibilityLevel": "NONE"}

    def _look_up(self, subject: str) -> dict[str, Any]:
        # An unknown subject has another error code than an unknown schema, so it is refused first.
        self._ids_of(subject)
        return self._version_like(subject, _posted_schema()[1]) or refuse(40403, "Schema not found")

    def _add_version(self, subject: str) -> dict[str, Any]:
        text, schema = _posted_schema()
        if not SUBJECT.fullmatch(subject):
            refuse(42208, "A subject must be a topic's name, followed by -key or -value")
        if not (found := self._version_like(subject, schema)):
            self.register(subject, text)
        return found or self.latest(subject)

    def _version_like(self, subject: str, posted: Schema) -> dict[str, Any] | None:
        """Avro's libraries rewrite a schema, so spacing, docs and Java's own marks do not count."""
        for number, schema_id in reversed(list(enumerate(self._subjects.get(subject, ()), 1))):
            if parse_schema(self._texts[schema_id]).shape == posted.shape:
                return self._get_version(subject, str(number))
        return None

    def _ids_of(self, subject: str) -> list[int]:
        if subject not in self._subjects:
            refuse(40401, f"Subject '{subject}' not found.")
        return self._subjects[subject]


def _posted_schema() -> tuple[str, Schema]:
    body = request.get_json(force=True, silent=True)
    if not (isinstance(body, dict) and isinstance(text := body.get("schema"), str)):
        refuse(42201, 'Invalid schema: the body must be {"schema": "<JSON text>"}')
    try:
        return text, parse_schema(text)
    except InvalidSchema as error:
        refuse(42201, f"Invalid schema: {error}")


def refuse(code: int, message: str) -> NoReturn:
    """End the request with one of Confluent's error codes, which start with the HTTP status."""
    abort(make_response({"error_code": code, "message": message}, code // 100))


def _http_error(error: HTTPException) -> tuple[dict[str, Any], int]:
    status = error.code or 500
    return {"error_code": status, "message": f"HTTP {status} {error.name}"}, status
