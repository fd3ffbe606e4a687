"""`demo --schemas`: a gateway for a developer's own topics, which follows their files."""

import json
import shlex
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import requests
from flask import Response, request

from app.codec.schema.parse import parse_schema
from app.demo.folder import Folder, source_files
from app.demo.samples import NoSample, sample
from app.demo.service import Service
from app.demo.stage import JSON_V2, EmbeddedServices, own_services, running_gateway
from app.publish.topics import FRESH_S
from app.terminal import printable

_POLL_S = 0.5
#: About a screenful of curl lines.
_MAX_SHOWN = 5
_CURL = "curl --noproxy 127.0.0.1"
_OWN_KEY = {"projectId": {"string": "radar"}, "userId": "u-1", "sourceId": "s-1"}
_INTRODUCTION = """
The gateway is at {site}/kafka/ and the registry at {site}/schema/
A token is at {site}/demo/token?user=ana&source=watch&project=sleep
or {site}/demo/token?client=fitbit for a connector.
The line for any topic is at {site}/demo/topics/TOPIC
For the console, run: {console}
"""


def serve_folder(folder: Path, port: int, *, once: bool) -> None:
    with own_services(port) as services, _Topics(folder, services) as topics:
        added = topics.update()
        with running_gateway(services, "app.demo.gateway", {"DEMO_ROUTES": topics.url}) as gateway:
            if once:
                topics.post_samples()
                return
            console = shlex.join([sys.argv[0], "console", str(services.config_file)])
            click.echo(_INTRODUCTION.format(site=services.site, console=console))
            topics.announce(added)
            click.echo(printable(f"Watching {folder} until Ctrl-C. Each post is shown here."))
            with suppress(KeyboardInterrupt):
                while gateway.poll() is None:
                    time.sleep(_POLL_S)
                    if changed := topics.update():
                        # For this long, the gateway may use a listing that lacks a new topic.
                        time.sleep(FRESH_S)
                        topics.announce(changed)
                log = services.log_file.read_text()
                raise click.ClickException(f"The gateway has stopped:\n{log}")


class _Topics(Service):
    """Keeps the broker and the registry in step with the folder, and serves `/demo/`."""

    def __init__(self, folder: Path, services: EmbeddedServices) -> None:
        super().__init__()
        self._folder, self._services = folder, services
        self._stamps: list[tuple[Path, int, int]] | None = None
        self._registered: dict[str, list[str]] = {}
        self._topics: set[str] = set()
        self._faults: list[str] = []
        self.app.get("/token")(self._token)
        self.app.get("/topics/<topic>")(self._show_line)

    def update(self) -> list[str]:
        """Return the topics that are new or have a new schema."""
        changed = set()
        # A file can vanish between the listing and its reading, as when an editor saves it.
        with suppress(OSError):
            changed = self._register_files()
        # The registry is asked, since a client may have registered a subject that no file has.
        subjects = self._services.registry.subjects()
        wanted = {name.removesuffix("-value") for name in subjects if name.endswith("-value")}
        for topic in wanted - self._topics:
            self._services.broker.create_topic(topic)
        changed, self._topics = (changed & wanted) | (wanted - self._topics), wanted
        return sorted(changed)

    def _register_files(self) -> set[str]:
        stats = ((path, path.stat()) for path in source_files(self._folder) if path.exists())
        stamps = [(path, stat.st_mtime_ns, stat.st_size) for path, stat in stats]
        if stamps == self._stamps:
            return set()
        folder, changed = Folder(self._folder), set()
        faults = folder.faults
        if not (folder.subjects or faults):
            faults = [f"{self._folder} has no file named TOPIC-value.avsc, and no specifications"]
        for fault in dict.fromkeys(each for each in faults if each not in self._faults):
            click.echo(printable(f"Not used: {fault}"), err=True)
        self._stamps, self._faults = stamps, faults
        for subject, texts in folder.subjects.items():
            if texts != self._registered.get(subject):
                for text in texts:
                    self._services.registry.register(subject, text, as_latest=True)
                self._registered[subject] = texts
                changed.add(subject.rpartition("-")[0])
        return changed

    def announce(self, topics: list[str]) -> None:
        for topic in topics[:_MAX_SHOWN]:
            version = self._services.registry.latest(f"{topic}-value")["version"]
            click.echo(f"{topic}, version {version}:\n{self._curl_line(topic)}\n")
        if more := topics[_MAX_SHOWN:]:
            click.echo(f"And {len(more)} more, such as {more[-1]}.\n")

    def post_samples(self) -> None:
        for topic in sorted(self._topics):
            try:
                body, client = self._sample(topic)
            except NoSample:
                raise click.ClickException(f"No record fits the schemas of {topic}.") from None
            token = requests.get(self._token_url(client), timeout=30).text
            headers = {"Authorization": f"Bearer {token}", "Content-Type": JSON_V2}
            reply = requests.post(self._topic_url(topic), body, headers=headers, timeout=30)
            if reply.status_code != 200 or reply.json().get("quarantined"):
                raise click.ClickException(f"The sample of {topic} was not stored: {reply.text}")
        if self._faults:
            raise click.ClickException(f"Files that cannot be used: {len(self._faults)}.")
        click.echo(f"Topics that stored their sample: {len(self._topics)}.")

    def _curl_line(self, topic: str) -> str:
        try:
            body, client = self._sample(topic)
        except NoSample:
            return "# No record fits, since each would have to contain itself."
        token = f"$({_CURL} -s {shlex.quote(self._token_url(client))})"
        headers = f"-H 'Content-Type: {JSON_V2}' -H \"Authorization: Bearer {token}\""
        return f"{_CURL} {self._topic_url(topic)} {headers} -d {shlex.quote(body)}"

    def _sample(self, topic: str) -> tuple[str, bool]:
        """Return a body, and whether it needs a client's token since its key is not RADAR's."""
        registry, ids, record = self._services.registry, {}, dict[str, Any]()
        for side in (s for s in ("key", "value") if f"{topic}-{s}" in registry.subjects()):
            latest = registry.latest(f"{topic}-{side}")
            root = parse_schema(latest["schema"]).root
            ids[f"{side}_schema_id"], record[side] = latest["id"], sample(root)
        body = json.dumps(ids | {"records": [record]}, separators=(",", ":"))
        return body, record.get("key") != _OWN_KEY

    def _topic_url(self, topic: str) -> str:
        return f"{self._services.site}/kafka/topics/{topic}"

    def _token_url(self, for_client: bool) -> str:
        return f"{self._services.site}/demo/token{'?client=demo' if for_client else ''}"

    def _token(self) -> Response:
        given, issuer = request.args, self._services.issuer
        if unknown := given.keys() - {"user", "source", "project", "client"}:
            text = f"Give user, source, project or client, and not {unknown.pop()}.\n"
            return Response(text, 400, mimetype="text/plain")
        if given.keys() == {"client"}:
            return Response(issuer.client_token(client_id=given["client"]), mimetype="text/plain")
        user = given.get("user", "u-1")
        token = issuer.token(
            sub=user,
            user_name=user,
            client_id=given.get("client", issuer.client_id),
            sources=given.getlist("source") or ["s-1"],
            roles=[f"{name}:ROLE_PARTICIPANT" for name in given.getlist("project") or ["radar"]],
        )
        return Response(token, mimetype="text/plain")

    def _show_line(self, topic: str) -> Response:
        if topic not in self._topics:
            text = f"The topics are: {' '.join(sorted(self._topics))}\n"
            return Response(text, 404, mimetype="text/plain")
        return Response(self._curl_line(topic) + "\n", mimetype="text/plain")
