"""What a web worker adds to the metrics, whose names are in `workers.telemetry.metrics`."""

from app.publish.model import Outcome
from app.services import Services
from workers.telemetry.metrics import is_on, record

_reported_health: dict[str, bool] = {}


def count_request(gateway: Services, route: str, status: int, seconds: float) -> None:
    if not is_on():
        return
    record("requests", 1, route, str(status))
    record("request_seconds", seconds, route)
    health = {
        "topics": gateway.pipeline.topics.healthy,
        "schemas": gateway.pipeline.catalog.healthy,
        "keys": gateway.authenticator.verifier.healthy,
    }
    for cache, is_healthy in health.items():
        # A worker with no traffic for a cache has no news, and must not mask another's.
        if _reported_health.get(cache) != is_healthy:
            _reported_health[cache] = is_healthy
            record("cache_healthy", int(is_healthy), cache)


def count_outcome(outcome: Outcome) -> None:
    if outcome.dry_run or not is_on():
        return
    topic = outcome.topic if outcome.topic and outcome.topic_exists else ""
    if outcome.refusal:
        record("refusals", 1, outcome.refusal.check, topic)
        return
    if outcome.repeated:
        record("repeats", 1, topic)
        return
    for name, amount in (
        ("ignored_members", outcome.stats.ignored),
        ("defaulted_values", outcome.stats.defaulted),
        ("replaced_characters", outcome.stats.replaced),
        ("general_path", outcome.stats.general),
        ("quarantined_records", len(outcome.quarantined)),
    ):
        if amount:
            record(name, amount, topic)
