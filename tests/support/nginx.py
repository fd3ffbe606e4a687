"""A real nginx, running the configuration that we ship."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from tests.support.daemon import Daemon, accepts_connections, unused_port
from tests.support.tools import require

SHIPPED_CONFIGURATION = Path(__file__).resolve().parents[2] / "docker" / "nginx.conf"


class Nginx:
    """Listening on entry, killed on exit. Gateways are at `url`/kafka/, schemas at `url`/schema/.

    Only addresses and paths differ from the shipped file, except that `buffering=False` passes
    uploads on as they arrive, as the ingress of RADAR's Helm chart does.
    """

    def __init__(
        self,
        directory: Path,
        upstream_ports: Sequence[int],
        registry_url: str | None = None,
        buffering: bool = True,
    ) -> None:
        self._directory = Path(directory).resolve()
        self.port = unused_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.access_log = self._directory / "nginx-access.log"
        self.error_log = self._directory / "nginx-error.log"

        registry = urlsplit(registry_url or f"http://127.0.0.1:{unused_port()}")
        self._substitutions = {
            " /tmp/nginx": f" {self._directory}/nginx",
            "/dev/stdout": str(self.access_log),
            "listen 8080": f"listen 127.0.0.1:{self.port}",
            "server gateway:8090 max_fails=0;": " ".join(
                f"server 127.0.0.1:{port} max_fails=0;" for port in upstream_ports
            ),
            "schema-registry:8081": registry.netloc,
            "http://registry/": f"http://registry{registry.path.rstrip('/')}/",
        }
        if not buffering:
            self._substitutions["proxy_request_buffering on"] = "proxy_request_buffering off"

    def __enter__(self) -> Self:
        nginx = require("nginx")
        self._directory.mkdir(parents=True, exist_ok=True)
        configuration = self._directory / "nginx.conf"
        configuration.write_text(self._configuration())
        # Started by root, the workers would become "nobody", who cannot enter the directory.
        directives = "daemon off; user root;" if os.geteuid() == 0 else "daemon off;"
        self._daemon = Daemon(
            [nginx, "-e", "stderr", "-c", str(configuration), "-g", directives], self.error_log
        )
        try:
            self._daemon.wait_until(lambda: accepts_connections(self.port), timeout_s=30)
        except BaseException:
            self._daemon.kill()
            raise
        self.pid = self._daemon.pid
        return self

    def __exit__(self, *exception: object) -> None:
        self._daemon.kill()

    def _configuration(self) -> str:
        text = SHIPPED_CONFIGURATION.read_text()
        for shipped, local in self._substitutions.items():
            if shipped not in text:
                raise ValueError(f"{SHIPPED_CONFIGURATION} no longer contains {shipped!r}")
            text = text.replace(shipped, local)
        return text
