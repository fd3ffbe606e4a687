"""Carries out the Dockerfile without Docker, in private mount namespaces.

The machine stands in for the base images. A stage owns only /opt, where the Dockerfile works.
"""

import json
import os
import shutil
from pathlib import Path
from string import Template

from tests.deploy.commands import run
from tests.support.gateway import ROOT
from tests.support.tools import require, unavailable

_BASE_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_ENTER = 'mount --bind "$1" /opt; cd "$2"; shift 2; exec "$@"'
#: What `docker run --read-only` leaves writable is a small /dev/shm.
_LOCK = """
mount -t tmpfs -o size=64m,noexec,mode=1777 shm /dev/shm
for folder in /tmp /var/tmp; do mount --bind $folder $folder; done
for folder in / /opt /tmp /var/tmp; do mount -o remount,bind,ro $folder; done
exec "$@"
"""


class Image:
    def __init__(self, directory: Path) -> None:
        if os.geteuid():
            unavailable("only root can mount a read-only root and become the image's user")
        self._directory = directory
        self._stages: dict[str, Path] = {}
        self.packages: list[str] = []
        text = (ROOT / "docker" / "Dockerfile").read_text().replace("\\\n", " ")
        for line in text.splitlines():
            if line and not line.startswith("#"):
                instruction, argument = line.split(maxsplit=1)
                getattr(self, f"_do_{instruction.lower()}")(argument)

    def command(
        self, *words: str, env: dict[str, str] | None = None, first_process: bool = False
    ) -> list[str]:
        """Runs `words` as the image's user, with its environment and a read-only root.

        With `first_process` they have process id 1, and are the child of the returned command.
        """
        user, group = self.user.split(":")
        become = [require("setpriv"), f"--reuid={user}", f"--regid={group}", "--clear-groups"]
        variables = [f"{name}={value}" for name, value in (self._env | (env or {})).items()]
        own_ids = ["unshare", "--pid", "--fork", "--mount-proc"] if first_process else []
        locked = ["sh", "-ec", _LOCK, "sh", *own_ids, *become]
        return self._inside(*locked, "env", "-i", *variables, *words)

    def _inside(self, *words: str) -> list[str]:
        private = [require("unshare"), "--mount", "--propagation", "private"]
        return [*private, "sh", "-ec", _ENTER, "sh", str(self.opt), self._workdir, *words]

    def _outside(self, path: str, opt: Path | None = None) -> Path:
        return (opt or self.opt) / Path(self._workdir, path).relative_to("/opt")

    def _do_from(self, argument: str) -> None:
        self.opt = self._directory / f"stage-{len(self._stages)}"
        self.opt.mkdir(0o755)
        self._stages[argument.split()[-1]] = self.opt
        self._workdir, self._env, self.user = "/", {"PATH": _BASE_PATH}, "0:0"

    def _do_workdir(self, argument: str) -> None:
        self._workdir = argument
        self._outside(".").mkdir(parents=True)

    def _do_copy(self, argument: str) -> None:
        *sources, target = argument.split()
        stage = sources.pop(0).partition("=")[2] if sources[0].startswith("--from=") else None
        admitted = (ROOT / ".dockerignore").read_text().replace("/\n", "\n").split()
        for name in sources:
            assert stage or f"!{name}" in admitted, f".dockerignore hides {name}"
            source = self._outside(name, self._stages[stage]) if stage else ROOT / name
            if source.is_dir():
                ignore = None if stage else shutil.ignore_patterns("__pycache__")
                shutil.copytree(source, self._outside(target), symlinks=True, ignore=ignore)
            else:
                self._outside(target).mkdir(parents=True, exist_ok=True)
                shutil.copy(source, self._outside(target))

    def _do_run(self, argument: str) -> None:
        if argument.startswith("apt-get"):
            # This step would change the machine, which must have the same programs already.
            words = argument.partition("apt-get install")[2].partition("&&")[0].split()
            self.packages += [word for word in words if not word.startswith("-")]
        else:
            run(*self._inside("sh", "-c", argument), env=os.environ | self._env)

    def _do_env(self, argument: str) -> None:
        for name, value in (pair.split("=") for pair in argument.split()):
            self._env[name] = Template(value).substitute(self._env)

    def _do_user(self, argument: str) -> None:
        self.user = argument

    def _do_expose(self, argument: str) -> None:
        self.port = int(argument)

    def _do_entrypoint(self, argument: str) -> None:
        self.entry_point = json.loads(argument)

    def _do_cmd(self, argument: str) -> None:
        self.default_command = json.loads(argument)
