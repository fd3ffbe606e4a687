"""The mock cluster cannot delete records, so this needs Apache Kafka."""

import pytest
from confluent_kafka import Producer, admin
from msgspec.structs import replace

from tests.support.gateway import wait_for
from tests.support.kafka import Cluster
from tests.workers.support import config_for
from workers.topics.reader import existing_topic
from workers.topics.trimming import Trimmer


@pytest.mark.external
def test_deleting_records_waits_for_a_leader(tmp_path):
    with Cluster(tmp_path, brokers=3) as kafka:
        config = config_for(kafka.bootstrap, admin={"log_level": "0"})
        config = replace(config, metadata_timeout_s=120)
        client, producer = admin.AdminClient(config.admin), Producer(config.admin)
        settings = {"min.insync.replicas": "1"}
        alone = admin.NewTopic("held", 1, replica_assignment=[[2]], config=settings)
        client.create_topics([alone])["held"].result()
        for value in (b"done", b"kept"):
            producer.produce("held", value, partition=0)
        assert producer.flush(60) == 0

        kafka.kill(2)
        wait_for(lambda: kafka.leader("held") == -1, "the leader to be given up", 60)
        trimmer = Trimmer(config, "held")
        # The broker needs some seconds to start.
        kafka.start(2)
        trimmer.delete_before({0: 1})

        with existing_topic(config, "held") as reader:
            assert [record.value for record in reader.read(0)] == [b"kept"]
