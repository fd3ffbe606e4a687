import gzip
import json
import random

import requests

from tests.support import radar
from tests.support.gateway import Gateway
from tests.support.samples import avro_bytes, framed
from tests.support.site import OBSERVATION_KEY


def test_gunicorn_stores_the_bytes_that_avro_writes(site, tmp_path):
    schema = radar.record_schemas()[radar.ACCELERATION]
    topic = site.topic(schema)
    pick = random.Random(1)
    values = [
        {"time": 1.7e9 + at / 50, "timeReceived": 1.7e9 + at}
        | {axis: pick.uniform(-2, 2) for axis in "xyz"}
        for at in range(1000)
    ]
    with Gateway(tmp_path, site.gateway_file()) as gateway:
        reply = requests.post(
            f"{gateway.url}/topics/{topic.name}",
            gzip.compress(json.dumps(topic.batch(*values)).encode()),
            headers=site.headers() | {"Content-Encoding": "gzip"},
        )

    assert reply.status_code == 200
    messages = topic.messages()
    key = avro_bytes(OBSERVATION_KEY, {"projectId": "radar", "userId": "u-1", "sourceId": "s-1"})
    assert {message.key() for message in messages} == {framed(topic.key_id, key)}
    expected = [framed(topic.value_id, avro_bytes(schema, value)) for value in values]
    assert [message.value() for message in messages] == expected
    stored_at = [(message.partition(), message.offset()) for message in messages]
    assert [(entry["partition"], entry["offset"]) for entry in reply.json()["offsets"]] == stored_at
