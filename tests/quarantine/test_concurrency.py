"""Commands run side by side and are killed at random, while phones post and Kafka compacts."""

import json
import os
import random
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, count

import requests

from tests.ops.operator import SLUICEGATE, Operator
from tests.quarantine.stock import QUICK
from tests.quarantine.support import PARTITIONS, fix, times
from tests.support.gateway import Gateway, wait_for
from tests.support.site import key, pulse
from workers.topics.shared import QUARANTINE

SEED = int(os.environ.get("TEST_SEED", 1))
BYSTANDERS, DISCARDED, ERASED = ["b1", "b2", "b3"], ["d1", "d2"], ["e1", "e2", "e3"]
COMMANDS_EACH = 8


class Study:
    """Each value names its user and is unique. Only those of `mended` can be replayed."""

    def __init__(self, real, operator):
        self.real, self.operator = real, operator
        self.mended, self.broken = real.topic(), real.topic()
        fix(real, self.mended)
        #: The topic, the user and the value of each record that got its 200, in that order.
        self.acknowledged = []
        #: The values that a command which exited with 0 has said are gone.
        self.gone = set()
        self.outcomes = []
        self.is_over = threading.Event()

    def post_until_over(self, gateway):
        draw, numbers = random.Random(SEED), count()
        while not self.is_over.wait(0.03):
            user = draw.choice(BYSTANDERS + DISCARDED + ERASED)
            topic = draw.choice([self.mended, self.broken]) if user in BYSTANDERS else self.broken
            values = [f"secret of {user} {next(numbers)}." for _ in range(draw.randint(1, 12))]
            body = topic.batch(*map(pulse, values), key=key(user))
            url, headers = f"{gateway.url}/topics/{topic.name}", self.real.headers(sub=user)
            send = partial(requests.post, url, json.dumps(body), headers=headers, timeout=60)
            # On a busy machine the gateway may put a post off, and a phone then sends it again.
            while (reply := send()).status_code in (503, 504):
                time.sleep(0.5)
            if reply.status_code == 200:
                self.acknowledged += [(topic, user, value) for value in values]
            else:
                assert (reply.status_code, user in ERASED) == (403, True)

    def sent(self, topic, users):
        return [v for to, user, v in list(self.acknowledged) if to is topic and user in users]

    def waiting(self):
        """Read the topic as its format is documented, without the product's code."""
        last = {
            message.key(): message.value()
            for message in self.real.broker.read("_sluicegate_quarantine")
        }
        return [json.loads(json.loads(value)["json"])["time"] for value in last.values() if value]

    def run(self, name, words, kill_after_s=None):
        """Return the output of a command that exits with 0, or None for one that is killed."""
        command = [SLUICEGATE, *words, str(self.operator.config)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            try:
                output, errors = process.communicate(timeout=kill_after_s or 120)
            except subprocess.TimeoutExpired:
                process.kill()
                assert kill_after_s
                self.outcomes.append((name, "killed"))
                return None
        assert process.returncode == 0, (output, errors)
        self.outcomes.append((name, "done"))
        return output.decode()

    def replay(self, _, kill_after_s):
        before = self.sent(self.mended, BYSTANDERS)
        words = ["quarantine", "replay", "--topic", self.mended.name]
        if self.run("replay", words, kill_after_s) is not None:
            assert set(before) <= set(times(self.mended))
            self.note_gone(before)

    def discard(self, draw, kill_after_s):
        before = self.sent(self.broken, [user := draw.choice(DISCARDED)])
        words = ["quarantine", "discard", "--yes", "--user", user]
        if self.run("discard", words, kill_after_s) is not None:
            self.note_gone(before)

    def export(self, _, kill_after_s):
        before, gone = self.sent(self.broken, BYSTANDERS), set(self.gone)
        if (output := self.run("export", ["quarantine", "export"], kill_after_s)) is not None:
            values = [json.loads(line)["value"]["time"] for line in output.splitlines()]
            assert set(before) <= set(values) and gone.isdisjoint(values)
            assert len(values) == len(set(values))

    def erase(self, user, kill_after_s):
        output = self.run("erase", ["erase", "--yes", "--user", user], kill_after_s)
        if output is not None:
            assert "Quarantine entries erased" in output
            self.note_gone(self.sent(self.broken, [user]))

    def note_gone(self, values):
        assert set(values).isdisjoint(self.waiting())
        self.gone.update(values)

    def operate(self, number):
        draw = random.Random(f"{SEED} {number}")
        commands = [self.replay, self.replay, self.discard, self.export]
        for at in range(COMMANDS_EACH):
            commands[(at + number) % 4](draw, draw.choice([None, draw.uniform(0.5, 3)]))

    def withdraw(self, user):
        draw = random.Random(f"{SEED} {user}")
        self.is_over.wait(draw.uniform(0, 6))
        assert self.run("block", ["block", "add", "--user", user, "--reason", "Withdrew"])
        self.erase(user, draw.uniform(0.5, 7))
        self.erase(user, None)


def test_every_exit_0_is_true_and_no_bystander_loses_an_entry(real, start_heartbeat, tmp_path):
    real.grant()
    real.broker.create_topic("_sluicegate_quarantine", PARTITIONS, QUARANTINE.settings)
    real.broker.change_topic("_sluicegate_quarantine", **QUICK)
    study = Study(real, Operator(tmp_path, real.gateway_file()))

    def on_disk(users):
        return {user for user in users if real.topics_on_disk_with(f"secret of {user} ")}

    with Gateway(tmp_path, real.gateway_file()) as gateway, ThreadPoolExecutor(8) as threads:
        posting = threads.submit(study.post_until_over, gateway)
        try:
            wait_for(lambda: on_disk(ERASED) == set(ERASED), "the first entries", 60)
            operators = threads.map(study.operate, range(3))
            list(chain(threads.map(study.withdraw, ERASED), operators))
        finally:
            study.is_over.set()
        posting.result()
    study.replay(None, None)

    waiting, stored = study.waiting(), list(dict.fromkeys(times(study.mended)))
    for user in BYSTANDERS:
        assert [v for v in waiting if f" {user} " in v] == study.sent(study.broken, [user])
        assert [v for v in stored if f" {user} " in v] == study.sent(study.mended, [user])
    assert study.gone.isdisjoint(waiting) and study.broken.messages() == []
    assert {name for name, outcome in study.outcomes if outcome == "done"} >= {
        "replay",
        "discard",
        "export",
        "erase",
    }
    assert ("erase", "killed") in study.outcomes
    start_heartbeat()
    wait_for(lambda: not on_disk(ERASED), "compaction", 90)
    assert on_disk(BYSTANDERS) == set(BYSTANDERS)
    print(
        f"Seed {SEED}: {len(study.acknowledged)} records, {sorted(Counter(study.outcomes).items())}"
    )
