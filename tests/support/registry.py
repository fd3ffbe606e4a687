"""A real Confluent-compatible schema registry: Apicurio Registry's in-memory build."""

import json
import tarfile
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import requests

from tests.support.daemon import Daemon, unused_port
from tests.support.java import LIGHT_JVM, download
from tests.support.tools import built_once, require

_VERSION = "2.3.1.Final"
_NAME = f"apicurio-registry-app-{_VERSION}"
_START_TIMEOUT_S = 120
_REQUEST_TIMEOUT_S = 30


class RealRegistry:
    """Empty and ready on entry, killed on exit. It accepts incompatible versions of a schema.

    Unlike Confluent's, it finds a posted schema only by its exact text. Its canonical mode is
    no cure: that sorts the fields of the schemas it serves, which changes their encoding.
    """

    def __init__(self) -> None:
        self._port = unused_port()
        self.url = f"http://127.0.0.1:{self._port}/apis/ccompat/v6"

    def __enter__(self) -> Self:
        java = require("java")
        jar = built_once(_NAME, _unpack_into) / f"{_NAME}-runner.jar"
        with ExitStack() as cleanup:
            directory = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="registry-"))
            options = [
                "-Xmx256m",
                f"-Djava.io.tmpdir={directory}",
                "-Dquarkus.http.host=127.0.0.1",
                f"-Dquarkus.http.port={self._port}",
            ]
            daemon = Daemon(
                [java, *LIGHT_JVM, *options, "-jar", str(jar)], Path(directory, "registry.log")
            )
            cleanup.callback(daemon.kill)
            daemon.wait_until(self._answers, timeout_s=_START_TIMEOUT_S)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def register(self, subject: str, schema: Any) -> int:
        """Add a version to the subject and return its id. Give JSON text, or parsed JSON."""
        text = schema if isinstance(schema, str) else json.dumps(schema)
        response = requests.post(
            f"{self.url}/subjects/{subject}/versions",
            json={"schema": text},
            timeout=_REQUEST_TIMEOUT_S,
        )
        if not response.ok:
            raise RuntimeError(f"The registry refused a schema for {subject}: {response.text}")
        return response.json()["id"]

    def _answers(self) -> bool:
        try:
            return requests.get(f"{self.url}/subjects", timeout=_REQUEST_TIMEOUT_S).ok
        except requests.ConnectionError:
            return False


def _unpack_into(directory: Path) -> None:
    download(f"io.apicurio:apicurio-registry-app:{_VERSION}:tar.gz:all", directory)
    archive = directory / f"{_NAME}-all.tar.gz"
    with tarfile.open(archive) as contents:
        # Debian 12's Python 3.11 has no extraction filters; later ones warn if none is chosen.
        contents.extraction_filter = getattr(tarfile, "data_filter", None)
        contents.extractall(directory)
    archive.unlink()
