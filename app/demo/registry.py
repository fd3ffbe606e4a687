"""A schema registry with Confluent's API. Over HTTP it is read-only; Python fills it."""

import json
import re
from typing import Any

from app.demo.service import Reply, Request, Service

_PRIMITIVES = {"null", "boolean", "int", "long", "float", "double", "bytes", "string"}


class Registry(Service):
    content_type = "application/vnd.schemaregistry.v1+json"

    def __init__(self) -> None:
        super().__init__()
        self.clear()

    def clear(self, first_id: int = 1) -> None:
        """Forget everything. With another `first_id`, it acts as one restored with other ids."""
        with self._lock:
            self._first_id = first_id
            self._ids: dict[str, int] = {}
            self._texts: dict[int, str] = {}
            self._subjects: dict[str, list[int]] = {}

    def register(self, subject: str, schema: str | dict[str, Any] | list[Any]) -> int:
        """Make the schema the subject's next version, unless it is one already. Returns its id."""
        text = schema if isinstance(schema, str) else json.dumps(schema)
        identity = _identity(text)
        with self._lock:
            schema_id = self._ids.setdefault(identity, self._first_id + len(self._ids))
            self._texts.setdefault(schema_id, text)
            versions = self._subjects.setdefault(subject, [])
            if schema_id not in versions:
                versions.append(schema_id)
            return schema_id

    def answer(self, request: Request) -> Reply:
        match request.method, request.path:
            case "GET", ("subjects",):
                return 200, sorted(self._subjects)
            case "GET", ("schemas", "ids", schema_id):
                return self._by_id(schema_id)
            case ("GET", ("subjects", subject, "versions", *_)) | (
                "POST",
                ("subjects", subject),
            ) if subject not in self._subjects:
                return _error(40401, f"Subject '{subject}' not found.")
            case "GET", ("subjects", subject, "versions"):
                return 200, list(range(1, len(self._subjects[subject]) + 1))
            case "GET", ("subjects", subject, "versions", version):
                return self._by_version(subject, version)
            case "POST", ("subjects", subject):
                return self._look_up(subject, request.body)
            case "GET", _:
                return _error(404, "HTTP 404 Not Found")
            case _:
                return _error(405, "This registry is read-only")

    def _by_id(self, text: str) -> Reply:
        schema_id = _integer(text)
        if schema_id is None or schema_id not in self._texts:
            return _error(40403, "Schema not found")
        # Confluent leaves `subjects` out; Karapace's REST proxy needs it.
        subjects = sorted(name for name, ids in self._subjects.items() if schema_id in ids)
        return 200, {"schema": self._texts[schema_id], "subjects": subjects}

    def _by_version(self, subject: str, text: str) -> Reply:
        count = len(self._subjects[subject])
        version = count if text in ("latest", "-1") else _integer(text)
        if version is None or not 0 < version < 2**31:
            return _error(42202, "A version is a number from 1 to 2^31-1, or latest")
        if version > count:
            return _error(40402, f"Version {version} not found.")
        return self._version(subject, version)

    def _look_up(self, subject: str, body: bytes) -> Reply:
        try:
            schema_id = self._ids.get(_identity(json.loads(body)["schema"]))
        except (ValueError, TypeError, KeyError, RecursionError):
            return _error(42201, 'Invalid schema: the body must be {"schema": "<JSON text>"}')
        if schema_id is None or schema_id not in self._subjects[subject]:
            return _error(40403, "Schema not found")
        return self._version(subject, self._subjects[subject].index(schema_id) + 1)

    def _version(self, subject: str, version: int) -> Reply:
        schema_id = self._subjects[subject][version - 1]
        schema = self._texts[schema_id]
        return 200, {"subject": subject, "version": version, "id": schema_id, "schema": schema}


def _error(code: int, message: str) -> Reply:
    return int(str(code)[:3]), {"error_code": code, "message": message}


def _integer(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,10}", text) else None


def _identity(text: str) -> str:
    """The same for two spellings of one schema, such as a file and Java's rewriting of it."""
    return json.dumps(_normalized(json.loads(text), ""), sort_keys=True)


def _normalized(schema: Any, namespace: str) -> Any:
    """Full names throughout. Docs and defaults stay: a change to one makes a new version."""
    if isinstance(schema, str):
        is_full = schema in _PRIMITIVES or "." in schema or not namespace
        return schema if is_full else f"{namespace}.{schema}"
    if isinstance(schema, list):
        return [_normalized(branch, namespace) for branch in schema]
    if not isinstance(schema, dict):
        return schema
    if schema.keys() == {"type"}:
        return _normalized(schema["type"], namespace)
    result = dict(schema)
    if isinstance(schema.get("name"), str):
        result["name"] = _normalized(schema["name"], result.pop("namespace", namespace))
        namespace = result["name"].rpartition(".")[0]
    for member in schema.keys() & {"items", "values"}:
        result[member] = _normalized(schema[member], namespace)
    if "fields" in schema:
        result["fields"] = [
            {**field, "type": _normalized(field["type"], namespace)} for field in schema["fields"]
        ]
    return result
