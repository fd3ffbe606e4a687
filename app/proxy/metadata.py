"""The routes that describe topics and brokers."""

from typing import Any

from flask import Response, request

from app.auth.blueprint import current_sender, public
from app.auth.errors import Forbidden
from app.errors import Reason, Refused
from app.proxy import media
from app.proxy.blueprint import bp, current_media, media_types
from app.proxy.context import current_deadline, services
from app.proxy.replies import json_reply
from app.publish.topics import Topics
from workers.messages import Cluster, Partition


def _topics() -> Topics:
    """A description must be current, so it fails while Kafka cannot list its topics."""
    topics = services().pipeline.topics
    topics.cluster(current_deadline())
    return topics


def _reply(body: object) -> Response:
    return json_reply(body, current_media().reply_type)


def _describe(number: int, partition: Partition) -> dict[str, Any]:
    replicas = [
        {"broker": b, "leader": b == partition.leader, "in_sync": b in partition.in_sync}
        for b in partition.replicas
    ]
    return {"partition": number, "leader": partition.leader, "replicas": replicas}


def _require_visible(topic: str) -> None:
    if not current_sender().may_see(topic):
        raise Forbidden("No rule lets this token write to this topic")


def _describe_all(topic: str) -> list[dict[str, Any]]:
    _require_visible(topic)
    partitions = _topics().partitions(topic, current_deadline())
    return [_describe(*item) for item in partitions.items()]


def _cluster() -> Cluster:
    if not current_sender().may_see_cluster:
        raise Forbidden("No rule lets this token write to any topic")
    return services().pipeline.topics.cluster(current_deadline())


@bp.get("/")
@public()
@media_types()
def root() -> Response:
    return _reply({})


@bp.get("/topics")
@public(when=lambda: not services().settings.auth.authorize_list_topics)
@media_types()
def list_topics() -> Response:
    names = services().pipeline.topics.names(current_deadline())
    if services().settings.auth.authorize_list_topics:
        names = list(filter(current_sender().may_see, names))
    return _reply(names)


@bp.get("/topics/<topic>", provide_automatic_options=False)
@media_types()
def get_topic(topic: str) -> Response:
    return _reply({"name": topic, "configs": {}, "partitions": _describe_all(topic)})


@bp.get("/topics/<topic>/partitions")
@media_types()
def list_partitions(topic: str) -> Response:
    return _reply(_describe_all(topic))


@bp.get("/topics/<topic>/partitions/<int(signed=True):partition>")
@media_types()
def get_partition(topic: str, partition: int) -> Response:
    _require_visible(topic)
    return _reply(_describe(partition, _topics().partition(topic, partition, current_deadline())))


@bp.get("/brokers")
@media_types()
def list_brokers() -> Response:
    return _reply({"brokers": _cluster().brokers})


@bp.get("/v3/clusters")
@media_types(gives=(media.JSON,))
def list_clusters() -> Response:
    """Confluent's v3 clients ask here for the id that goes into the path of a produce request."""
    # The link has no host, since a proxy in front hides the one that the client used.
    metadata = {"self": request.path, "next": None}
    cluster = _resource("KafkaCluster", _cluster().id)
    return _reply({"kind": "KafkaClusterList", "metadata": metadata, "data": [cluster]})


@bp.get("/v3/clusters/<cluster>")
@media_types(gives=(media.JSON,))
def get_cluster(cluster: str) -> Response:
    _require_cluster(cluster)
    return _reply(_resource("KafkaCluster", cluster))


@bp.get("/v3/clusters/<cluster>/topics/<topic>")
@media_types(gives=(media.JSON,))
def get_v3_topic(cluster: str, topic: str) -> Response:
    _require_cluster(cluster)
    partitions = _describe_all(topic)
    facts = {
        "topic_name": topic,
        "is_internal": False,
        "partitions_count": len(partitions),
        "replication_factor": max((len(each["replicas"]) for each in partitions), default=0),
    }
    return _reply(_resource("KafkaTopic", cluster, f"/topic={topic}") | facts)


def _require_cluster(cluster_id: str) -> None:
    if cluster_id != _cluster().id:
        raise Refused(Reason.NOT_FOUND, "No such cluster. GET /v3/clusters gives its id.")


def _resource(kind: str, cluster_id: str, name: str = "") -> dict[str, Any]:
    metadata = {"resource_name": f"crn:///kafka={cluster_id}{name}"}
    return {"kind": kind, "metadata": metadata, "cluster_id": cluster_id}
