"""The demo's servers, with what only tests and benchmarks need of them.

A test injects a fault by overriding `answer`, which sees every request before the Flask routes do.
"""

import io
import json
from dataclasses import dataclass, field
from email.message import Message
from typing import Any
from urllib.parse import unquote, urlsplit

import flask
import werkzeug
from joserfc.jwk import ECKey
from werkzeug.serving import BaseWSGIServer

from app.demo import issuer, registry, service

#: The status and the JSON body.
Reply = tuple[int, Any]

_PRIMITIVES = {"null", "boolean", "int", "long", "float", "double", "bytes", "string"}


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    #: The path's segments, decoded.
    path: tuple[str, ...]
    headers: Message
    body: bytes
    query: str
    environ: dict[str, Any] = field(repr=False)


class Service(service.Service):
    content_type = "application/json"

    def answer(self, request: Request) -> Reply:
        """Pass the request to the Flask routes. The lock is held while this runs."""
        again = {"REQUEST_METHOD": request.method, "wsgi.input": io.BytesIO(request.body)}
        response = werkzeug.Response.from_app(self.app, request.environ | again)
        return response.status_code, response.json

    def _create_server(self) -> BaseWSGIServer:
        server = super()._create_server()
        server.app = werkzeug.Request.application(self._respond)
        return server

    def _respond(self, sent: werkzeug.Request) -> werkzeug.Response:
        headers = Message()
        for name, value in sent.headers:
            headers[name] = value
        url = urlsplit(sent.environ["RAW_URI"])
        path = tuple(map(unquote, url.path.strip("/").split("/")))
        method = "GET" if sent.method == "HEAD" else sent.method
        request = Request(method, path, headers, sent.get_data(), url.query, sent.environ)
        with self._lock:
            status, body = self.answer(request)
        return werkzeug.Response(json.dumps(body), status, content_type=self.content_type)


class Issuer(Service, issuer.Issuer):
    def rotate(self) -> None:
        """Sign with a new key from now on, and withdraw the old one."""
        self._key = ECKey.generate_key("P-256")


class Registry(Service, registry.Registry):
    """Also serves the look-ups of RADAR-Gateway and Karapace, which the benchmarks run."""

    content_type = "application/vnd.schemaregistry.v1+json"

    def clear(self, first_id: int = 1) -> None:
        """Forget everything. With another `first_id`, act as a registry restored with other ids."""
        with self._lock:
            self._first_id = first_id
            self._ids, self._texts, self._subjects = {}, {}, {}

    def _canonical(self, text: str) -> str:
        """The same for two spellings of one schema, such as a file and Java's rewriting of it."""
        return json.dumps(_normalized(json.loads(text), ""), sort_keys=True)

    def _get_schema(self, schema_id: int) -> dict[str, Any]:
        # Confluent leaves `subjects` out; Karapace's REST proxy needs it.
        subjects = sorted(name for name, ids in self._subjects.items() if schema_id in ids)
        return super()._get_schema(schema_id) | {"subjects": subjects}

    def _add_version(self, subject: str) -> dict[str, Any]:
        """The gateway must never register a schema."""
        flask.abort(405)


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
