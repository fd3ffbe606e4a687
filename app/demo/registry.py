"""The part of Confluent's schema registry API that a gateway reads. Python code fills it."""

import json
import re
from typing import Any, NoReturn

from flask import abort, make_response
from werkzeug.exceptions import HTTPException

from app.demo.service import Service


class Registry(Service):
    def __init__(self) -> None:
        super().__init__()
        self._first_id = 1
        self._ids: dict[str, int] = {}
        self._texts: dict[int, str] = {}
        #: The schema ids of each subject, in the order of its versions.
        self._subjects: dict[str, list[int]] = {}
        self.app.get("/subjects")(self._list_subjects)
        self.app.get("/subjects/<path:subject>/versions")(self._list_versions)
        self.app.get("/subjects/<path:subject>/versions/<version>")(self._get_version)
        self.app.get("/schemas/ids/<int(signed=True):schema_id>")(self._get_schema)
        self.app.register_error_handler(HTTPException, _http_error)

    def register(self, subject: str, schema: str | dict[str, Any] | list[Any]) -> int:
        """Make the schema the subject's next version, unless it is one already. Returns its id."""
        text = schema if isinstance(schema, str) else json.dumps(schema)
        canonical = self._canonical(text)
        with self._lock:
            schema_id = self._ids.setdefault(canonical, self._first_id + len(self._ids))
            self._texts.setdefault(schema_id, text)
            versions = self._subjects.get(subject, [])
            if schema_id not in versions:
                self._subjects[subject] = [*versions, schema_id]
            return schema_id

    def _canonical(self, text: str) -> str:
        """Schemas share an id if this text is the same for them."""
        return json.dumps(json.loads(text), sort_keys=True)

    def _list_subjects(self) -> list[str]:
        with self._lock:
            return sorted(self._subjects)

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

    def _ids_of(self, subject: str) -> list[int]:
        if subject not in self._subjects:
            refuse(40401, f"Subject '{subject}' not found.")
        return self._subjects[subject]


def refuse(code: int, message: str) -> NoReturn:
    """End the request with one of Confluent's error codes, which start with the HTTP status."""
    abort(make_response({"error_code": code, "message": message}, code // 100))


def _http_error(error: HTTPException) -> tuple[dict[str, Any], int]:
    status = error.code or 500
    return {"error_code": status, "message": f"HTTP {status} {error.name}"}, status
