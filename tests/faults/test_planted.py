"""The phones and the audit together must catch a gateway that misbehaves."""

import json

import pytest

from app.demo.issuer import Issuer
from app.demo.registry import Registry
from tests.faults.audit import audit
from tests.faults.phone import changed_schema
from tests.faults.planted import PlantedFault
from tests.faults.server import Server
from tests.faults.traffic import Fleet, Traffic
from tests.support.gateway import Gateway, wait_for
from tests.support.kafka_mock import FaultyBroker
from tests.support.site import Site

VIOLATIONS = {
    "nothing": set(),
    "schema id": {"wrong schema id"},
    "project": {"foreign key", "lost"},
    "source": {"foreign key", "lost"},
    "500": {"500 in place of 200"},
    "200 unstored": {"lost"},
    "204 unstored": {"204 in place of 200", "lost"},
    "twice": {"stored twice for no reason"},
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A site, its gateway's URL, and a topic for each fault."""
    with FaultyBroker() as broker, Registry() as registry, Issuer() as issuer:
        site = Site(broker, registry, issuer)
        topics = {fault: site.topic() for fault in VIOLATIONS}
        # The gateway stores this topic's records under an id that the phones have never heard of.
        registry.register(f"{topics['schema id'].name}-value", json.dumps(changed_schema("added")))
        directory, env = tmp_path_factory.mktemp("gateway"), {"WEB_CONCURRENCY": "1"}
        with Gateway(directory, site.gateway_file(), env=env) as gateway:
            yield site, gateway.url, topics


@pytest.mark.parametrize("fault", VIOLATIONS)
def test_the_harness_catches_a_gateway_with_a_planted_fault(served, fault):
    site, url, topics = served
    with Server(PlantedFault(fault, site, url)) as relay:
        fleet = Fleet(phones=5, topics=1, batch_sizes=(1, 10), pause_s=0.02)
        with Traffic(site, [topics[fault]], relay.url, relay.url, 1, fleet) as traffic:
            wait_for(lambda: traffic.acknowledged_records() > 200, "enough records")
    found = audit(traffic.phones, site.broker.read).violations.keys()
    # A planted status may also fall on a batch that should have been refused.
    assert {name for name in found if not name.endswith(("403", "422"))} == VIOLATIONS[fault]
    assert fault[0].isdigit() or found == VIOLATIONS[fault]
