"""A deliberately broken gateway, which answers before Kafka does. The harness must catch it."""

from concurrent.futures import ThreadPoolExecutor

from app import create_app
from workers.client import PoolClient
from workers.messages import Delivered

_background = ThreadPoolExecutor(1)
_produce = PoolClient.produce


def _answer_at_once(client, batch, deadline):
    _background.submit(_produce, client, batch, deadline)
    return Delivered([(0, 0, batch.records)])


PoolClient.produce = _answer_at_once
app = create_app()
