"""The operator's commands work with a broker that takes 2.5 s to answer each request."""

from concurrent.futures import ThreadPoolExecutor
from subprocess import DEVNULL, run

from tests.ops.operator import SLUICEGATE, Operator
from tests.support.kafka_mock import FaultyBroker
from tests.support.site import Site
from workers.topics.shared import SHARED_TOPICS


def test_check_block_and_status(site, tmp_path):
    with FaultyBroker() as broker:
        site = Site(broker, site.registry, site.issuer)
        site.topic()
        for topic in SHARED_TOPICS:
            broker.create_topic(f"_sluicegate_{topic.suffix}")
        config = Operator(tmp_path, site.gateway_file()).config
        broker.set_delay(2500)

        def output_of(*words):
            command = [SLUICEGATE, *words, config]
            result = run(command, stdin=DEVNULL, capture_output=True, text=True, timeout=180)
            assert result.returncode == 0, result.stdout + result.stderr
            return result.stdout

        with ThreadPoolExecutor() as threads:
            check, status = (threads.submit(output_of, name) for name in ("check", "status"))
            output_of("block", "add", "--user", "ana", "--reason", "Lost phone")
        assert "ok       shared topics" in check.result()
        assert "No activity" in status.result()
        broker.set_delay(0)
        assert "Lost phone" in output_of("block", "list")
