from tests.ops.operator import heart_rate
from tests.support.samples import avro_datum

TEXT_TIME = heart_rate(time="string")


def times(topic):
    return [avro_datum(TEXT_TIME, message.value())["time"] for message in topic.messages()]


def fix(site, topic, schema=TEXT_TIME):
    return site.registry.register(f"{topic.name}-value", schema)
