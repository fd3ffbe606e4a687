"""The routes that describe topics and brokers."""

from typing import Any

from flask import Response, request

from app.context import services, trace_of
from app.proxy import media
from app.proxy.blueprint import authenticate, bp
from app.proxy.replies import json_reply
from app.publish.topics import Topics
from workers.messages import Partition


def _begin(*, needs_token: bool = True) -> tuple[Topics, str]:
    reply_type = media.reply_type(request.environ)
    if needs_token:
        authenticate(trace_of(request.environ))
    return services().publisher.topics, reply_type


def _describe(number: int, partition: Partition) -> dict[str, Any]:
    replicas = [
        {"broker": b, "leader": b == partition.leader, "in_sync": b in partition.in_sync}
        for b in partition.replicas
    ]
    return {"partition": number, "leader": partition.leader, "replicas": replicas}


def _describe_all(topics: Topics, topic: str) -> list[dict[str, Any]]:
    return [_describe(*item) for item in topics.partitions(topic).items()]


@bp.get("/")
def root() -> Response:
    return json_reply({}, media.reply_type(request.environ))


@bp.get("/topics")
def list_topics() -> Response:
    topics, reply_type = _begin(needs_token=services().settings.auth.authorize_list_topics)
    return json_reply(topics.names(), reply_type)


@bp.get("/topics/<topic>", provide_automatic_options=False)
def get_topic(topic: str) -> Response:
    topics, reply_type = _begin()
    body = {"name": topic, "configs": {}, "partitions": _describe_all(topics, topic)}
    return json_reply(body, reply_type)


@bp.get("/topics/<topic>/partitions")
def list_partitions(topic: str) -> Response:
    topics, reply_type = _begin()
    return json_reply(_describe_all(topics, topic), reply_type)


@bp.get("/topics/<topic>/partitions/<int(signed=True):partition>")
def get_partition(topic: str, partition: int) -> Response:
    topics, reply_type = _begin()
    topics.place(topic, partition)
    return json_reply(_describe(partition, topics.partitions(topic)[partition]), reply_type)


@bp.get("/brokers")
def list_brokers() -> Response:
    topics, reply_type = _begin()
    return json_reply({"brokers": topics.cluster().brokers}, reply_type)
