"""Makes `0.1.0.tar.gz`: jobs, state and stores as version 0.1.0 left them. All secrets are fake.

    python -m tests.tokens.released.make path/to/0.1.0/bin/sluicegate

The archive keeps the files' modes and times, which git would not.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.tokens.home import Home, column, enc, parameters, refreshing
from tests.tokens.provider import Accounts, Provider, token

ARCHIVE = Path(__file__).with_name("0.1.0.tar.gz")
# The URL is part of what the state remembers about a job, so it is the same in every archive.
PORT = 18765
#: How often each grant had been rotated at the end.
ROTATIONS = {"ana": 3, "ben": 2, "cleo": 2, "dan": 1, "eve": 2, "finn": 2, "gus": 1}


def make(sluicegate, home, provider):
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
    (home.path / "pem.key").write_text("-----BEGIN PRIVATE KEY-----\nAAAA\n")
    run("gus", refreshing("refresh-gus-0") | {"encrypt.key.loc": "pem.key"})
    run("service", {"ms.parameters": parameters(grant_type="client_credentials", scope="all")})
    assert accounts.live == ROTATIONS


if __name__ == "__main__":
    os.umask(0o077)
    with tempfile.TemporaryDirectory() as directory:
        provider = Provider(port=PORT)
        make(sys.argv[1], Home(Path(directory), provider.url), provider)
        with tarfile.open(ARCHIVE, "w:gz") as archive:
            archive.add(directory, ".")
