"""The examples in the API reference are what the gateway takes and gives."""

import json
import re

import pytest

from app.demo.registry import Registry
from tests.proxy.caller import entries
from tests.support.gateway import ROOT
from tests.support.site import Site


@pytest.fixture
def examples(site, make_caller):
    """A caller and a topic whose schemas have the ids 1 and 2, then the pages' JSON blocks."""
    with Registry() as registry:
        topic = Site(site.broker, registry, site.issuer).topic()
        caller = make_caller(kafka={"serialization": {"schema.registry.url": registry.url}})
        pages = [(ROOT / f"docs/reference/{name}.md").read_text() for name in ("api", "errors")]
        page = "".join(pages).replace("heart_rate", topic.name)
        yield caller, topic, *map(json.loads, re.findall(r"```json\n(.*?)```", page, re.DOTALL))


def test_the_batch_gets_the_reply_and_the_error_shown(examples):
    caller, topic, batch, receipt, _, _, error = examples

    assert caller.post(topic, batch).json == receipt
    batch["records"][0]["value"]["time"] = "noon"
    assert caller.post(topic, batch).json == error


def test_the_stream_gets_the_entry_shown(examples):
    caller, topic, _, _, record, entry, _ = examples

    assert entries(caller.stream(topic, record)) == [entry]
