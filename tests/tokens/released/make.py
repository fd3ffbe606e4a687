"""Makes an archive of jobs, state and stores as a released version left them. All secrets are fake.

    python -m tests.tokens.released.make 0.2.0 path/to/0.2.0/bin/sluicegate

The archive keeps the files' modes and times, which git would not.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from tests.tokens.home import KEY, Home, column, enc, parameters, refreshing
from tests.tokens.provider import Accounts, Provider, token

ARCHIVES = {name: Path(__file__).with_name(f"{name}.tar.gz") for name in ("0.1.0", "0.2.0")}
# The URL is part of what the state remembers about a job, so it is the same in every archive.
PORT = 18765
#: How often each grant had been rotated at the end.
ROTATIONS = {"ana": 3, "ben": 2, "cleo": 2, "dan": 1, "eve": 2, "finn": 2, "gus": 1}
#: The participants that 0.2.0 enrolled have a directory of their own. It is hidden, so that a run
#: of all the other jobs passes over it.
STUDY = ".study"
PARTICIPANTS = {"hana": 2, "ivo": 1, "ivan": 1, "jo": 1, "kim": 1}


def make(sluicegate, home, provider, version):
    accounts = Accounts(*ROTATIONS)
    provider.answers(lambda sent: token() if "scope" in sent.form else accounts(sent))
    access_only = {"ms.output.schema": [column("access_token")]}

    def run(name, changes, times=1, code=0):
        job = home.job({"extract.table.name": name} | changes, f"{name}.pull")
        for _ in range(times):
            command = [sluicegate, "token-refresh", "--force", job]
            assert subprocess.run(command, cwd=home.path).returncode == code

    ana = refreshing(enc("refresh-ana-0"), client_secret=enc("client-secret"))
    ana |= {"ms.encryption.fields": ["access_token"]}
    run("ana", ana)
    shutil.copytree(home.state, home.path / "backup.state")
    shutil.copytree(home.root, home.path / "backup")
    run("ana", ana, 2)
    run("ben", refreshing("refresh-ben-0") | access_only | {"encrypt.key.loc": None}, 2)
    # Cleo's token was then removed from her job.
    run("cleo", refreshing("refresh-cleo-0") | access_only)
    run("cleo", refreshing("") | access_only)
    code = parameters(grant_type="authorization_code", code="refresh-dan-0")
    run("dan", {"ms.parameters": code})
    # Eve's last reply was saved but never published.
    run("eve", refreshing("refresh-eve-0"))
    run("eve", refreshing("refresh-eve-0") | {"ms.data.field": "absent"}, code=78)
    home.job(refreshing("refresh-eve-0") | {"extract.table.name": "eve"}, "eve.pull")
    run("finn", refreshing("refresh-finn-0") | {"encrypt.use.strong.encryptor": True}, 2)
    # Only 0.1.0 took the header of a PEM file for a key.
    key = "-----BEGIN PRIVATE KEY-----\nAAAA\n" if version == "0.1.0" else KEY[::-1]
    (home.path / "pem.key").write_text(key)
    run("gus", refreshing("refresh-gus-0") | {"encrypt.key.loc": "pem.key"})
    run("service", {"ms.parameters": parameters(grant_type="client_credentials", scope="all")})
    assert accounts.live == ROTATIONS


def participant(home, name, changes=None):
    properties = refreshing("", client_id="app", client_secret="hush") | {
        "extract.table.name": name,
        "sluicegate.authorization.uri": f"{home.url}/login",
        "sluicegate.authorization.scope": "sleep steps",
        "sluicegate.revocation.uri": f"{home.url}/revoke",
    }
    return home.job(properties | (changes or {}), f"{name}.pull")


def make_study(sluicegate, home, provider):
    accounts = Accounts(*PARTICIPANTS)

    def answer(sent):
        reply = accounts(sent)
        if not isinstance(reply, dict):
            return reply
        return reply | {"user_id": reply["access_token"].split("-")[1].upper(), "scope": "sleep"}

    def run(*arguments, code=0, **options):
        assert subprocess.run([sluicegate, *arguments], text=True, **options).returncode == code

    provider.answers(answer)
    command = [sluicegate, "token-authorize", "--paste", participant(home, "hana")]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as login:
        state = dict(parse_qsl(urlsplit(login.stdout.readline().strip()).query))["state"]
        login.communicate(f"http://127.0.0.1/callback?code=refresh-hana-0&state={state}\n")
    run("token-refresh", "--force", home.path / "hana.pull")
    # Ivan's grant was replaced by Ivo's, Jo's job was deleted, and Kim's grant was refused.
    for name, owner in (("ivan", "ivo"), ("ivo", "ivo"), ("jo", "jo"), ("kim", "kim")):
        run("token-import", "--force", participant(home, owner), input=f"refresh-{name}-0")
    (home.path / "jo.pull").unlink()
    accounts.lost.add("kim")
    run("token-refresh", "--force", home.path / "kim.pull", code=77)
    assert accounts.live == PARTICIPANTS


if __name__ == "__main__":
    os.umask(0o077)
    with tempfile.TemporaryDirectory() as directory:
        provider = Provider(port=PORT)
        version, sluicegate = sys.argv[1:]
        make(sluicegate, Home(Path(directory), provider.url), provider, version)
        if version != "0.1.0":
            Path(directory, STUDY).mkdir()
            make_study(sluicegate, Home(Path(directory, STUDY), provider.url), provider)
        with tarfile.open(ARCHIVES[version], "w:gz") as archive:
            archive.add(directory, ".")
