"""The findings of `check` that depend on the time: the gateway's clock, and Kafka certificates."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from app.check.finding import Fault, Finding
from app.config import Settings
from app.fetch import FetchError, HttpClient
from app.registry.login import client_tls

_DAY_S = 24 * 3600
_RENEW_WITHIN_S = 14 * _DAY_S
_TOLERATED_SKEW_S = 60
#: By default, Kafka 4 refuses a record whose timestamp is more than an hour ahead of its clock.
_FATAL_SKEW_S = 3600


def time_findings(settings: Settings) -> Iterator[Finding]:
    expiry_s = settings.kafka.certificate_expiry_epoch_s
    if expiry_s is not None:
        yield certificate_finding(expiry_s, time.time())
    # Kafka tells its time only by storing a record, so the registry's clock stands in for it.
    registry = settings.registry
    http = HttpClient(max_bytes=4096, tls=client_tls(registry), use_https_proxy=False)
    with suppress(FetchError, KeyError, ValueError):
        date = http.request("GET", f"{registry.urls[0]}/", {}, timeout_s=3).headers["Date"]
        if finding := clock_finding(time.time() - parsedate_to_datetime(date).timestamp()):
            yield finding


def certificate_finding(expiry_epoch_s: float, now_epoch_s: float) -> Finding:
    when = f"{datetime.fromtimestamp(expiry_epoch_s, UTC):%Y-%m-%d %H:%M} UTC"
    if expiry_epoch_s <= now_epoch_s:
        return Fault.CERTIFICATE_EXPIRED.found(
            "kafka", f"The client certificate expired on {when}."
        )
    if expiry_epoch_s - now_epoch_s < _RENEW_WITHIN_S:
        return Fault.CERTIFICATE_EXPIRES.found(
            "kafka", f"The client certificate expires on {when}."
        )
    return Finding("ok", "kafka", f"The client certificate is valid until {when}.")


def clock_finding(ahead_s: float) -> Finding | None:
    if abs(ahead_s) <= _TOLERATED_SKEW_S:
        return None
    direction = "ahead of" if ahead_s > 0 else "behind"
    text = f"This machine's clock is {abs(ahead_s) / 60:.0f} min {direction} the schema registry's."
    fault = Fault.CLOCK_FAR_OFF if abs(ahead_s) >= _FATAL_SKEW_S else Fault.CLOCK_OFF
    return fault.found("clock", text)
