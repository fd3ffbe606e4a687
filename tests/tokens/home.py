"""A directory with a key, job files and a store, and the commands that a user runs in it."""

import base64
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import avro.datafile
import avro.io
import avro.schema
from cryptography.hazmat.primitives import serialization
from flask import Flask

from app.tokens import bp
from app.tokens.dil import jasypt
from tests.support.shared import ROOT

KEY = "correct horse battery"
BAD_CONFIGURATION, AUTHORISE_AGAIN, TRY_LATER = 78, 77, 75


def enc(text, key=KEY):
    return jasypt.encrypt(text, key, strong=False)


def dec(value, key=KEY, strong=False):
    assert jasypt.is_encrypted(value), "the value is stored in clear"
    return jasypt.decrypt(value, key, strong=strong)


def pem(key, encryption=None):
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        encryption or serialization.NoEncryption(),
    ).decode()


def parameters(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def refreshing(first="refresh-token-0", **more):
    """The properties of a job that uses a refresh token."""
    return {"ms.parameters": parameters(grant_type="refresh_token", refresh_token=first, **more)}


def column(name, /, kind="string", nullable=False, **more):
    return {"columnName": name, "isNullable": nullable, "dataType": {"type": kind, **more}}


def derived(name, kind, source, **more):
    return {"name": name, "formula": {"type": kind, "source": source, **more}}


def write_as_dil(path, **row):
    fields = ",".join(f'{{"name": "{name}", "type": "string"}}' for name in row)
    schema = avro.schema.parse(f'{{"type": "record", "name": "t", "fields": [{fields}]}}')
    path.parent.mkdir(parents=True, exist_ok=True)
    with avro.datafile.DataFileWriter(path.open("wb"), avro.io.DatumWriter(), schema) as file:
        file.append(row)
    path.with_name(f".{path.name}.crc").write_bytes(b"crc")


def application():
    flask = Flask(__name__)
    flask.register_blueprint(bp)
    return flask


def start_flask(*arguments, **options):
    """The real command, in a process of its own."""
    return subprocess.Popen(
        [sys.executable, "-m", "flask", *map(str, arguments)],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


class Home:
    def __init__(self, path, url):
        self.path = path
        self.url = url
        self.key_file = path / "master.key"
        self.key_file.write_text(KEY + "\n")
        self.root = path / "store"
        self.leaf = self.root / "api"
        self.state = path / "store.state"
        self._runner = application().test_cli_runner()

    def job(self, changes=None, name="job.pull"):
        """Write a client-credentials job with changes, in which None removes a property."""
        properties = {
            "encrypt.key.loc": "master.key",
            "data.publisher.final.dir": "store",
            "data.publisher.replace.final.dir": "true",
            "writer.file.pathType": "tablename",
            "extract.table.name": "api",
            "ms.source.uri": f"{self.url}/token",
            "ms.http.request.method": "POST",
            "ms.http.request.headers": {"Content-Type": "application/x-www-form-urlencoded"},
            "ms.parameters": parameters(grant_type="client_credentials"),
        } | (changes or {})
        lines = [
            f"{key}={_escaped(value)}\n" for key, value in properties.items() if value is not None
        ]
        (self.path / name).write_text("".join(lines), encoding="utf-8")
        return self.path / name

    def sample(self, name):
        """A sample job with nothing changed but the provider's origin."""
        text = (Path(__file__).with_name("jobs") / f"{name}.pull").read_text()
        text, count = re.subn("(?m)^(ms.source.uri=)https://[^/]+", rf"\g<1>{self.url}", text)
        assert count == 1, "the job would reach a real provider"
        (self.path / f"{name}.pull").write_text(text)
        return self.path / f"{name}.pull"

    def run(self, *arguments, input=None):
        result = self._runner.invoke(args=list(map(str, arguments)), input=input)
        assert isinstance(result.exception, SystemExit | None), result.exception
        assert "internal error" not in result.output
        return result

    def refresh(self, *arguments):
        result = self.run("token-refresh", *arguments)
        assert result.exit_code == 0, result.output
        return result

    def refresh_in_turn(self, *jobs):
        for job in jobs:
            self.refresh(job, "--force")

    def fails(self, code, job, *options):
        """The one line with which the job fails."""
        result = self.run("token-refresh", job, *options)
        assert result.exit_code == code, result.output
        assert re.fullmatch(r"1 job in \S+ s: 1 [a-z ]+\n", result.stdout)
        [line] = result.stderr.splitlines()
        assert line.startswith(f"{job}: ")
        return line.removeprefix(f"{job}: ")

    def file(self):
        [path] = [path for path in self.root.rglob("*") if not path.is_dir()]
        return path

    def record(self, table=None):
        """What a DIL consumer finds that is pointed at one table, or else at the root."""
        [path] = (self.root / table).iterdir() if table else [self.file()]
        with avro.datafile.DataFileReader(path.open("rb"), avro.io.DatumReader()) as file:
            [record] = file
        return record

    def schema(self):
        with avro.datafile.DataFileReader(self.file().open("rb"), avro.io.DatumReader()) as file:
            return json.loads(file.schema)

    def status(self, *arguments):
        result = self.run("token-status", "--json", *arguments)
        return [json.loads(line) for line in result.stdout.splitlines()]

    def back_up(self, directory, keep_times=False):
        """Copy the state or the store. Returns a function that puts the copy back, as cp would."""
        backup = Path(tempfile.mkdtemp(dir=self.path, prefix=".backup"))
        shutil.copytree(directory, backup, dirs_exist_ok=True)

        def restore():
            shutil.rmtree(directory, ignore_errors=True)
            shutil.copytree(
                backup, directory, copy_function=shutil.copy2 if keep_times else shutil.copy
            )

        return restore

    def readable_without_key(self):
        """Everything in the store and the state, with compression and base64 undone."""
        texts = [repr(self.record())] if self.leaf.exists() else []
        for path in self.state.rglob("*"):
            texts.append(str(path))
            if path.is_file():
                texts.append(path.read_text("latin-1"))
                for encoded in re.findall('"data":"([^"]*)"', texts[-1]):
                    texts.append(base64.b64decode(encoded).decode("latin-1"))
        return "\n".join(texts)


def _escaped(value):
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.replace("\\", "\\\\")
