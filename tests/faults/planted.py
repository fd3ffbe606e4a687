"""A relay that makes the gateway behind it look faulty. The harness must catch each fault."""

import base64
import gzip
import itertools
import json

import requests
from werkzeug import Request, Response

from tests.support.site import Site

#: The text that a fault replaces in the body and in the token, so that the key is another one.
_RENAMED = {"project": (b"study", b"other"), "source": (b"watch", b"other")}


class PlantedFault:
    """Answers as the gateway does, except for every fifth post."""

    def __init__(self, fault: str, site: Site, gateway_url: str) -> None:
        self._fault, self._site, self._gateway_url = fault, site, gateway_url
        self._posts = itertools.count(1)

    def __call__(self, request: Request) -> Response:
        fault = "nothing" if next(self._posts) % 5 else self._fault
        if fault in ("500", "200 unstored", "204 unstored"):
            return Response(status=int(fault[:3]))
        url, body = self._gateway_url + request.path, gzip.decompress(request.get_data())
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        if fault in _RENAMED:
            old, new = _RENAMED[fault]
            body = body.replace(old, new)
            headers["Authorization"] = self._token_with(headers["Authorization"], old, new)
        for _ in range(2 if fault == "twice" else 1):
            reply = requests.post(url, body, headers=headers, timeout=30)
        return Response(reply.content, reply.status_code)

    def _token_with(self, authorization: str, old: bytes, new: bytes) -> str:
        claims = base64.urlsafe_b64decode(authorization.split(".")[1] + "==")
        return f"Bearer {self._site.issuer.sign(json.loads(claims.replace(old, new)))}"
