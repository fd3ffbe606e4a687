"""Gateways on Apache Kafka, with accounts that have just the rights that each test gives them."""

import itertools
import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from operator import itemgetter

import pytest
import requests
import yaml
from confluent_kafka import admin

from app.demo.issuer import Issuer
from app.demo.registry import Registry
from tests.ops.operator import SLUICEGATE
from tests.proxy.caller import CLIENT, v3_record
from tests.server.connection import Wire, chunk, head
from tests.support.gateway import Gateway, wait_for
from tests.support.kafka_security import Account
from tests.support.site import Site, key, pulse
from workers.topics.shared import SHARED_TOPICS

ALL_RIGHTS = ("CREATE", "DESCRIBE", "DESCRIBE_CONFIGS", "READ", "WRITE")
RIGHTS_TEXT = "Create, Describe, DescribeConfigs, Read and Write on topics with the prefix"
QUOTA = 1000

_numbers = itertools.count()


class Deployment:
    """One broker, which would create any topic that a client asks about if the client let it."""

    def __init__(self, site, directory):
        self.site, self.cluster, self._directory = site, site.broker, directory
        self.admin = admin.AdminClient({"bootstrap.servers": site.broker.bootstrap, "log_level": 0})
        self.topic = site.topic()

    def account(self, *shared_rights):
        """It may write to the senders' topics."""
        account = Account(f"account-{next(_numbers)}", "secret")
        scram = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
        created = admin.UserScramCredentialUpsertion(account.username, scram, b"secret")
        self.admin.alter_user_scram_credentials([created])[account.username].result()
        self.allow(account, "WRITE", "DESCRIBE_CONFIGS", prefix="topic_")
        self.allow(account, *shared_rights)
        return account

    def allow(self, account, *rights, prefix="_sluicegate_"):
        for right in rights:
            binding = admin.AclBinding(*_acl(account, right, prefix))
            self.admin.create_acls([binding])[binding].result()
            # The controller answers before the broker has applied a change.
            wanted = admin.AclBindingFilter(*_acl(account, right, prefix))
            wait_for(lambda wanted=wanted: self.admin.describe_acls(wanted).result(), "an ACL")

    def withdraw(self, account, *rights):
        for right in rights:
            binding = admin.AclBindingFilter(*_acl(account, right, "_sluicegate_"))
            self.admin.delete_acls([binding])[binding].result()

    def shared_topics(self):
        return {name for name in self.admin.list_topics(timeout=30).topics if "sluicegate" in name}

    def delete_shared_topics(self):
        if names := list(self.shared_topics()):
            for deleted in self.admin.delete_topics(names).values():
                deleted.result()
        wait_for(lambda: not self.shared_topics(), "the topics to go")

    def gateway_file(self, account):
        login = {
            "bootstrap.servers": self.cluster.security.scram_bootstrap,
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.jaas.config": account.jaas(),
        }
        return self.site.gateway_file(kafka={"producer": login}, quotas={"recordsPerMinute": QUOTA})

    def gateway(self, account, producers=1, **options):
        content = self.gateway_file(account)
        content["kafka"]["producers"] = producers
        return Gateway(self._directory / f"gateway-{next(_numbers)}", content, **options)

    def block(self, account, command, *options):
        config = self._directory / "operator.yml"
        config.write_text(yaml.safe_dump(self.gateway_file(account)))
        words = [SLUICEGATE, "block", command, str(config), *options]
        words += ["--reason", "A test"] if command == "add" else []
        return subprocess.run(words, capture_output=True, text=True, timeout=120)

    def post(self, gateway, user, records=1, retry_key=None, body=None, **claims):
        headers = self.site.headers(**{"sub": user, "user_name": user} | claims)
        headers |= {"Idempotency-Key": retry_key} if retry_key else {}
        body = body or json.dumps(self.topic.batch(*[pulse()] * records, key=key(user)))
        url = f"{gateway.url}/topics/{self.topic.name}"
        return requests.post(url, body, headers=headers, timeout=60)

    def await_status(self, gateways, user, status, **claims):
        """Each post has a new connection, so several in a row reach every web worker."""

        def all_answer():
            with suppress(requests.ConnectionError):
                replies = (self.post(each, user, **claims) for each in gateways * 8)
                return all(reply.status_code == status for reply in replies)

        wait_for(all_answer, f"status {status} for {user}", 60)

    def await_key(self, gateways, user, retry_key):
        """A body that is not JSON finds out whether the key is known, and can store nothing."""

        def all_know():
            replies = [self.post(each, user, retry_key=retry_key, body="?") for each in gateways]
            return all(reply.status_code == 422 for reply in replies)

        wait_for(all_know, "the retry key to be shared", 60)

    def stored(self, user):
        return list(map(itemgetter("userId"), self.topic.keys())).count(user)


def _acl(account, right, prefix):
    resource = admin.ResourceType.TOPIC, prefix, admin.ResourcePatternType.PREFIXED
    allowed = admin.AclOperation[right], admin.AclPermissionType.ALLOW
    return *resource, f"User:{account.username}", "*", *allowed


@pytest.fixture(scope="module")
def real(apache_kafka, tmp_path_factory):
    with Registry() as registry, Issuer() as issuer:
        yield Deployment(Site(apache_kafka, registry, issuer), tmp_path_factory.mktemp("fleet"))


@pytest.fixture(scope="module")
def operator(real):
    return real.account(*ALL_RIGHTS)


@pytest.fixture
def user():
    return f"user-{next(_numbers)}"


def warnings(gateway):
    return [line for line in gateway.log.read_text().splitlines() if "Serving without" in line]


@pytest.fixture(scope="class")
def gateways(real, operator):
    real.delete_shared_topics()
    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        each = [real.gateway(operator, producers) for producers in (1, 2, 1)]
        started = list(threads.map(stack.enter_context, each))
        wait_for(lambda: len(real.shared_topics()) == len(SHARED_TOPICS), "the topics")
        yield started
        assert [warnings(gateway) for gateway in started] == [[], [], []]


class TestThreeGateways:
    def test_kafka_keeps_blocks_for_good_and_clients_cannot_write_them(self, real, gateways):
        resource = admin.ConfigResource("topic", "_sluicegate_blocks")
        settings = real.admin.describe_configs([resource])[resource].result()
        assert settings["cleanup.policy"].value == "compact"
        url, headers = f"{gateways[0].url}/topics/_sluicegate_blocks", real.site.headers(**CLIENT)
        assert requests.post(url, "{}", headers=headers, timeout=60).status_code == 404

    def test_a_block_holds_everywhere_until_it_is_removed(self, real, operator, gateways, user):
        real.await_status(gateways, user, 200)
        assert real.block(operator, "add", "--user", user).returncode == 0
        real.await_status(gateways, user, 403)
        stored = real.stored(user)
        assert {real.post(each, user, **CLIENT).status_code for each in gateways} == {403}
        assert real.stored(user) == stored
        assert real.block(operator, "remove", "--user", user).returncode == 0
        real.await_status(gateways, user, 200)

    def test_the_next_login_passes_a_stolen_tokens_block(self, real, operator, gateways, user):
        stolen_at = int(time.time())
        assert real.block(operator, "add", "--user", user, "--issued-before", "now").returncode == 0
        logged_in_at = int(time.time())
        real.await_status(gateways, user, 403, iat=stolen_at)
        assert {real.post(each, user, iat=logged_in_at).status_code for each in gateways} == {200}

    def test_idle_and_busy_streams_end(self, real, operator, gateways, user):
        headers = real.site.headers("application/json", sub=user, user_name=user)
        path = f"/v3/clusters/c/topics/{real.topic.name}/records"
        record = chunk(json.dumps(v3_record(key={"data": key(user)})).encode())
        with Wire(gateways[0].port) as idle, Wire(gateways[1].port) as busy:
            for wire in (idle, busy):
                wire.send(head("POST", path, headers | {"Transfer-Encoding": "chunked"}), record)
                assert (wire.reply_head().status_code, wire.entry()["error_code"]) == (200, 200)
            assert real.block(operator, "add", "--user", user).returncode == 0

            def is_refused():
                busy.send(record)
                return busy.entry()["error_code"] == 40301

            wait_for(is_refused, "the busy stream to be refused")
            assert idle.entry()["error_code"] == 40301
            for wire in (idle, busy):
                assert all(entry["error_code"] == 40301 for entry in iter(wire.entry, None))

    def test_a_keyed_batch_is_stored_once(self, real, gateways, user):
        for number, gateway in enumerate(gateways * 2):
            first = real.post(gateway, user, 2, retry_key=f"k-{number}")
            real.await_key(gateways, user, f"k-{number}")
            repeats = [real.post(each, user, 2, retry_key=f"k-{number}") for each in gateways]
            assert first.ok and [repeat.text for repeat in repeats] == [first.text] * 3
        assert real.stored(user) == 12

    def test_a_quota_covers_a_gateways_web_workers_and_outlives_them(self, real, gateways, user):
        # The debt of this batch takes minutes to pay off, however slow the machine.
        assert real.post(gateways[0], user, 5 * QUOTA).status_code == 200
        refused = [real.post(gateways[0], user) for _ in range(10)]
        assert {reply.status_code for reply in refused} == {429}
        assert 0 < int(refused[0].headers["Retry-After"]) <= 241
        for pid in gateways[0].processes()["web"]:
            os.kill(pid, signal.SIGKILL)
        real.await_status(gateways[:1], user, 429)
        assert real.stored(user) == 5 * QUOTA
        assert real.post(gateways[1], user).status_code == 200

    @pytest.mark.parametrize("lost", ["web", "producer", "gateway"])
    def test_blocks_and_keys_survive_a_restart(self, real, operator, gateways, user, lost):
        gateway, blocked = gateways[1], f"{user}-blocked"
        assert real.block(operator, "add", "--user", blocked).returncode == 0
        first = real.post(gateway, user, retry_key="k")
        if lost == "gateway":
            gateway.stop()
            restart = ThreadPoolExecutor().submit(gateway.start)
        else:
            real.await_key(gateways, user, "k")
            # A new block takes up to 2 s to arrive, and the gateway can only keep what it has.
            real.await_status([gateway], blocked, 403)
            for pid in gateway.processes()[lost]:
                os.kill(pid, signal.SIGKILL)
        real.await_status(gateways[:1], blocked, 403)

        def serves():
            with suppress(requests.ConnectionError):
                assert real.post(gateway, blocked).status_code in (403, 503)
                repeat = real.post(gateway, user, retry_key="k")
                assert repeat.status_code == 503 or repeat.text == first.text
                return repeat.ok

        wait_for(serves, "the gateway to serve again", 60)
        if lost == "gateway":
            restart.result()
        assert real.stored(user) == 1

    def test_all_three_hold_through_a_broker_outage(self, real, operator, gateways, user):
        blocked, greedy, later = f"{user}-blocked", f"{user}-greedy", f"{user}-later"
        # This sender's post fails, and its records may still be stored once Kafka is back.
        unlucky = f"{user}-unlucky"
        assert real.block(operator, "add", "--user", blocked).returncode == 0
        assert real.post(gateways[0], greedy, 20 * QUOTA).ok
        first = real.post(gateways[0], user, retry_key="k")
        real.await_key(gateways, user, "k")
        real.await_status(gateways, blocked, 403)

        real.cluster.kill(0)
        gateways[2].stop()
        restart = ThreadPoolExecutor().submit(gateways[2].start)
        try:
            failed = real.block(operator, "add", "--user", later)
            assert failed.returncode == 1 and len(failed.stderr.splitlines()) == 1
            assert real.post(gateways[0], blocked).status_code in (403, 503)
            assert real.post(gateways[1], unlucky, 20 * QUOTA).status_code in (503, 504)
        finally:
            real.cluster.start(0)

        def serves():
            with suppress(requests.ConnectionError):
                statuses = {real.post(each, blocked).status_code for each in gateways}
                repeats = [real.post(each, user, retry_key="k") for each in gateways]
                assert statuses <= {403, 503}
                assert all(each.status_code == 503 or each.text == first.text for each in repeats)
                return statuses == {403} and all(each.ok for each in repeats)

        wait_for(serves, "the gateways to serve again", 120)
        real.cluster.wait_ready()
        restart.result()
        assert real.stored(user) == 1
        real.await_status(gateways[:1], greedy, 429)
        real.await_status(gateways, unlucky, 200)
        assert real.block(operator, "add", "--user", later).returncode == 0
        real.await_status(gateways, later, 403)
        assert real.post(gateways[2], user, retry_key="after").ok
        real.await_key(gateways, user, "after")

    def test_a_list_that_is_deleted_holds_until_another_is_made(self, real, operator, gateways):
        assert real.block(operator, "add", "--user", "on-old-list").returncode == 0
        real.await_status(gateways, "on-old-list", 403)
        real.admin.delete_topics(["_sluicegate_blocks"])["_sluicegate_blocks"].result()
        wait_for(lambda: "_sluicegate_blocks" not in real.shared_topics(), "the topic to go")
        real.await_status(gateways, "on-old-list", 403)
        assert real.block(operator, "add", "--user", "on-new-list").returncode == 0
        real.await_status(gateways, "on-new-list", 403)
        real.await_status(gateways, "on-old-list", 200)


class TestRights:
    @pytest.fixture(autouse=True)
    def no_shared_topics(self, real):
        real.delete_shared_topics()

    @pytest.mark.parametrize("rights", [(), ("DESCRIBE",), ("CREATE", "WRITE")], ids=str)
    def test_without_them_it_serves_and_says_so_once(self, real, user, rights):
        account = real.account(*rights)
        with real.gateway(account, producers=2) as gateway:
            wait_for(lambda: warnings(gateway), "the warning")
            for number in range(4):
                replies = [real.post(gateway, user, retry_key=f"k-{number}") for _ in range(2)]
                assert replies[0].ok and replies[0].text == replies[1].text
            failed = real.block(account, "add", "--user", user)
            assert failed.returncode == 1 and RIGHTS_TEXT in failed.stderr
            real.await_status([gateway], user, 200)
        # If this user's posts go to the second producer, that one reports its own failed write.
        warning, *of_the_second = warnings(gateway)
        assert ["retries cannot be written" in line for line in of_the_second] in ([], [True])
        assert (
            "_sluicegate_blocks" in warning
            and "_sluicegate_retries" in warning
            and RIGHTS_TEXT in warning
        )
        assert bool(real.shared_topics()) == ("CREATE" in rights)

    def test_a_gateway_picks_up_a_list_that_is_created_later(self, real, operator, user):
        reader = real.account("READ")
        with real.gateway(reader) as gateway:
            real.await_status([gateway], user, 200)
            assert real.block(operator, "add", "--user", user).returncode == 0
            real.await_status([gateway], user, 403)
        assert user in real.block(reader, "list").stdout
        failed = real.block(reader, "remove", "--user", user)
        assert failed.returncode == 1 and RIGHTS_TEXT in failed.stderr

    def test_a_list_that_may_not_be_read_is_an_outage_only_without_a_copy(
        self, real, operator, user
    ):
        assert real.block(operator, "add", "--user", "somebody").returncode == 0
        account = real.account("DESCRIBE")
        assert RIGHTS_TEXT in real.block(account, "list").stderr
        with real.gateway(account, ready_path="/health/live") as gateway:
            assert real.post(gateway, user).json()["error"] == "blocks_unavailable"
            assert requests.get(f"{gateway.url}/health/ready", timeout=60).status_code == 503
            assert real.stored(user) == 0
            real.allow(account, "READ")
            real.await_status([gateway], user, 200)
            real.await_status([gateway], "somebody", 403)
            real.withdraw(account, "READ", "DESCRIBE")
            wait_for(lambda: real.block(account, "list").stdout == "", "the right to be gone", 60)
            gateway.reload()
            statuses = [real.post(gateway, each).status_code for each in (user, "somebody")]
            assert statuses == [200, 403]

    def test_no_block_goes_into_a_topic_that_would_lose_it(self, real, operator, user):
        real.cluster.create_topic("_sluicegate_blocks")
        failed = real.block(operator, "add", "--user", user)
        assert failed.returncode == 1 and "Set cleanup.policy=compact" in failed.stderr
        assert real.cluster.read("_sluicegate_blocks") == []
