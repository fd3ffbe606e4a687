"""Requests through Flask's test client, and what their replies say."""

import json
from dataclasses import dataclass
from typing import Any

from tests.support.samples import avro_bytes
from tests.support.site import HEART_RATE, JSON_V2, Site, Topic, key, pulse

#: Claims that turn the issuer's participant token into another kind.
CLIENT = {"grant_type": "client_credentials", "sub": None, "user_name": None, "roles": None}
SYSTEM_ADMIN = {"sub": "root", "roles": ["ROLE_SYS_ADMIN"], "sources": []}
PROJECT_ADMIN = {"sub": "anna", "roles": ["radar:ROLE_PROJECT_ADMIN"], "sources": []}

#: `key()` as Avro reads it back.
STORED_KEY = {"projectId": "radar", "userId": "u-1", "sourceId": "s-1"}


@dataclass(frozen=True)
class Caller:
    """Sends a participant's token, changed by `claims`. A header of None is left out."""

    site: Site
    client: Any

    def request(self, method, path, body=None, content_type=JSON_V2, headers=None, **claims):
        data = body if isinstance(body, bytes | str | None) else json.dumps(body)
        sent = self.site.headers(content_type, **claims) | (headers or {})
        sent = {name: value for name, value in sent.items() if value is not None}
        return self.client.open(
            f"/kafka{path}", method=method, data=data, headers=sent, buffered=True
        )

    def get(self, path, **options):
        return self.request("GET", path, content_type=None, **options)

    def post(self, topic: Topic, body, content_type=JSON_V2, *, path="", **options):
        return self.request("POST", f"/topics/{topic.name}{path}", body, content_type, **options)

    def stream(self, topic: Topic, *parts, content_type="application/json", **options):
        """A v3 request of records, and of bytes that are sent as they are."""
        body = b"".join(p if isinstance(p, bytes) else json.dumps(p).encode() for p in parts)
        path = f"/v3/clusters/c-1/topics/{topic.name}/records"
        return self.request("POST", path, body, content_type, **options)


def refusal(reply) -> tuple[int, str, int]:
    """The status, name and number of a failure, which must have the one error body."""
    body = json.loads(reply.text)
    assert reply.headers["Content-Type"] == "application/json"
    assert body.keys() == {"error", "error_description", "error_code", "message"}, body
    assert body["message"] == body["error_description"] != ""
    return reply.status_code, body["error"], body["error_code"]


def entries(reply) -> list[dict[str, Any]]:
    """The answers of a v3 stream."""
    assert reply.status_code == 200, reply.text
    *lines, rest = reply.text.split("\r\n")
    assert rest == ""
    return [json.loads(line) for line in lines]


def entry_codes(reply) -> list[int]:
    return [entry["error_code"] for entry in entries(reply)]


def v3_record(time: float = 1.0, **members: Any) -> dict[str, Any]:
    return {"key": {"data": key()}, "value": {"data": pulse(time)}} | members


def pulse_bytes(time: float = 1.0) -> bytes:
    return avro_bytes(HEART_RATE, pulse(time))


def record_schema(name: str = "Sample", /, **fields: Any) -> dict[str, Any]:
    """Each field is a type, or a tuple of a type and its default."""
    described = [
        {"name": field, "type": given[0], "default": given[1]}
        if isinstance(given, tuple)
        else {"name": field, "type": given}
        for field, given in fields.items()
    ]
    return {"type": "record", "name": name, "namespace": "test", "fields": described}
