"""The admin client on the mock cluster, and on a stand-in for a real one without a controller."""

import pytest
from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from tests.workers.support import config_for
from workers.messages import Cause
from workers.topics import admin
from workers.topics.admin import Admin
from workers.topics.shared import BLOCKS, SharedTopicError


class WithoutController(AdminClient):
    """The mock names no controller. With another id, it looks like a real cluster that has none."""

    def list_topics(self, *arguments, **options):
        listing = super().list_topics(*arguments, **options)
        assert listing.controller_id not in listing.brokers
        listing.cluster_id = "MkU3OEVBNTcwNTJENDM2Qk"
        return listing


def test_ensure_topic_says_whether_the_topic_was_there(broker):
    client = Admin(config_for(broker.bootstrap))
    assert [client.ensure_topic(BLOCKS), client.ensure_topic(BLOCKS)] == [False, True]


def test_a_real_cluster_without_a_controller_is_not_taken_for_the_mock(broker, monkeypatch):
    monkeypatch.setattr(admin, "AdminClient", WithoutController)
    monkeypatch.setattr(admin, "CONNECT_S", 1)
    client = Admin(replace(config_for(broker.bootstrap), metadata_timeout_s=2))

    assert client.limits(["well"])["well"].cause is Cause.UNAVAILABLE
    with pytest.raises(SharedTopicError, match="well cannot be described"):
        client.denied_topics(["well"], "WRITE")
    with pytest.raises(SharedTopicError, match="cannot be created"):
        client.ensure_topic(BLOCKS)
    assert "_sluicegate_blocks" not in client.cluster().topics
