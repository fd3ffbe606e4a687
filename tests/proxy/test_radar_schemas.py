import json

from tests.support import radar
from tests.support.samples import Sampler, framed, record_set
from tests.support.site import BINARY


def test_every_radar_schema_arrives_unchanged_as_json_and_as_a_record_set(site, client):
    schemas = radar.record_schemas()
    topics = {name: site.topic(schema) for name, schema in schemas.items()}
    assert len(topics) == 222

    for seed, (name, topic) in enumerate(topics.items()):
        sampler = Sampler(schemas[name], seed)
        values, encodings = zip(*(sampler.sample() for _ in range(20)), strict=True)
        url = f"/kafka/topics/{topic.name}"
        as_json = client.post(url, data=json.dumps(topic.batch(*values)), headers=site.headers())
        as_binary = client.post(url, data=record_set(encodings), headers=site.headers(BINARY))

        assert (as_json.status_code, as_binary.status_code) == (200, 200), name
        expected = [framed(topic.value_id, data) for data in encodings]
        assert [message.value() for message in topic.messages()] == 2 * expected, name
