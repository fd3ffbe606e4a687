"""Seeded runs, stop signals, restores and deletions lose no grant whose live token is on disk.

Set TOKEN_SEEDS to try more seeds.
"""

import base64
import hashlib
import json
import os
import random
import shutil
import signal
import time
from functools import cache

import avro.datafile
import avro.io
import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tests.tokens.home import KEY, column, dec, enc, parameters, refreshing, write_as_dil
from tests.tokens.provider import Accounts

STEPS = 60
ACCESS_ONLY = {"ms.output.schema": [column("access_token")]}
JOBS = {
    "ana": refreshing("refresh-ana-0"),
    "ben": refreshing("refresh-ben-0") | ACCESS_ONLY,
    "cleo": refreshing(""),
    "dan": {"ms.parameters": parameters(grant_type="authorization_code", code="refresh-dan-0")},
    "eve": refreshing("refresh-eve-0"),
    "eve_copy": refreshing("refresh-eve-0"),
}


@cache
def _cipher(salt):
    return AESGCM(hashlib.scrypt(KEY.encode(), salt=salt, n=2**14, r=8, p=1, dklen=32))


def everything_on_disk(home):
    """Read the state and the stores by their documented formats, without the job's own code."""
    texts = []
    for path in [*home.state.glob("grants/*.json"), *home.state.glob("stores/*.json")]:
        salt, nonce, data = (
            base64.b64decode(json.loads(path.read_text())[name])
            for name in ("salt", "nonce", "data")
        )
        context = f"1/{path.parent.name}/{path.name}".encode()
        texts.append(_cipher(salt).decrypt(nonce, data, context).decode())
    for path in home.root.glob("*/*.avro"):
        with avro.datafile.DataFileReader(path.open("rb"), avro.io.DatumReader()) as file:
            texts += (f'"{dec(row["refresh_token"])}"' for row in file if "refresh_token" in row)
    return "\n".join(texts)


class World:
    def __init__(self, home, provider, clock, seed):
        self.home, self.clock, self.rng = home, clock, random.Random(seed)
        self.accounts = Accounts("ana", "ben", "cleo", "dan", "eve")
        self.signal_next_request = False
        provider.answers(self.answer)
        self.jobs = {
            name: home.job(changes | {"extract.table.name": name}, f"{name}.pull")
            for name, changes in JOBS.items()
        }
        home.run("token-import", self.jobs["cleo"], input="refresh-cleo-0")
        for _ in range(2):
            home.refresh(home.path, "--force")
        self.restores, self.damages, self.true_shift_s = [], 0, 0

    def answer(self, request):
        if self.signal_next_request:
            self.signal_next_request = False
            os.kill(os.getpid(), signal.SIGTERM)
        return self.accounts(request)

    def some_jobs(self):
        return self.rng.sample(list(self.jobs.values()), self.rng.randint(1, 4))

    def run(self):
        # Time passes, and our clock is sometimes behind.
        self.true_shift_s += self.rng.choice([0, 4000])
        self.clock.seconds = self.true_shift_s - self.rng.choice([0, 0, 500])
        self.home.refresh(*self.some_jobs(), *self.rng.choice([[], ["--force"]]))

    def stop_a_run(self):
        self.signal_next_request = True
        jobs = self.some_jobs()
        command = self.rng.choice([["token-refresh", *jobs], ["token-get", jobs[0]]])
        assert self.home.run(*command, "--force").exit_code == 128 + signal.SIGTERM

    def back_up(self):
        parts = [
            self.home.state,
            self.home.root,
            *self.home.state.glob("*/"),
            *self.home.root.glob("*"),
        ]
        if parts := sorted(part for part in parts if part.is_dir()):
            self.restores.append(self.home.back_up(self.rng.choice(parts)))

    def restore(self):
        if self.restores:
            self.unless_it_destroys_the_last_copy(self.rng.choice(self.restores))

    def delete(self):
        home = self.home
        paths = [home.state, home.root, *home.state.rglob("*"), *home.root.rglob("*")]
        paths = sorted(path for path in paths if path.exists() and path.suffix != ".lock")
        path = self.rng.choice(paths)
        self.unless_it_destroys_the_last_copy(
            lambda: shutil.rmtree(path) if path.is_dir() else path.unlink()
        )

    def run_dil(self):
        """DIL rotates the token of a store that we have just brought up to date."""
        name = self.rng.choice(["ana", "cleo"])
        self.home.refresh(self.jobs[name], "--force")
        self.accounts.live[name] += 1
        shutil.rmtree(self.home.root / name)
        path = self.home.root / name / "part.avro"
        write_as_dil(path, refresh_token=enc(self.accounts.token(name)))
        os.utime(path, (time.time() - self.clock.seconds + self.true_shift_s,) * 2)

    def unless_it_destroys_the_last_copy(self, damage):
        with_undo = [
            (part, part.exists() and self.home.back_up(part, keep_times=True))
            for part in (self.home.state, self.home.root)
        ]
        damage()
        disk = everything_on_disk(self.home)
        if all(f'"{self.accounts.token(name)}"' in disk for name in self.accounts.live):
            self.damages += 1
            return
        for part, undo in with_undo:
            undo() if undo else shutil.rmtree(part, ignore_errors=True)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TOKEN_SEEDS", 9))))
def test_no_grant_is_lost_while_its_live_token_is_on_disk(home, provider, clock, seed, request):
    # The commands run in this process, and pass the signal on to this handler when they end.
    previous = signal.signal(signal.SIGTERM, lambda *_: None)
    request.addfinalizer(lambda: signal.signal(signal.SIGTERM, previous))
    world = World(home, provider, clock, seed)
    steps = [world.run, world.stop_a_run, world.back_up, world.restore, world.delete, world.run_dil]
    for step in world.rng.choices(steps, [4, 2, 3, 5, 5, 1], k=STEPS):
        step()
        assert world.accounts.lost == set()
    before = dict(world.accounts.live)
    home.refresh(home.path, "--force")
    assert all(world.accounts.live[name] > count for name, count in before.items())
    assert world.damages >= 5
