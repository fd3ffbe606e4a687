from concurrent.futures import ThreadPoolExecutor

import requests

from tests.support import radar
from tests.support.gateway import Gateway
from tests.support.samples import Sampler, framed, record_set
from tests.support.site import BINARY, Site, Topic


def test_every_radar_schema_arrives_unchanged_on_apache_kafka(real, site, tmp_path):
    own = Site(real.broker, site.registry, site.issuer)
    topics = [own.topic(schema) for schema in radar.record_schemas().values()]
    expected = []

    with Gateway(tmp_path, own.gateway_file()) as gateway, requests.Session() as phone:
        for seed, topic in enumerate(topics):
            sampler = Sampler(topic.value_schema, seed)
            values, encodings = zip(*(sampler.sample() for _ in range(5)), strict=True)
            url = f"{gateway.url}/topics/{topic.name}"
            phone.post(url, json=topic.batch(*values), headers=own.headers()).raise_for_status()
            phone.post(url, record_set(encodings), headers=own.headers(BINARY)).raise_for_status()
            expected.append(2 * [framed(topic.value_id, data) for data in encodings])

    with ThreadPoolExecutor(8) as threads:
        stored = [[m.value() for m in each] for each in threads.map(Topic.messages, topics)]
    assert len(stored) == 222 and stored == expected
