"""The rule that a record must be one that its sender may write."""

import logging
import threading

from cachetools import TTLCache

from app.auth.errors import Forbidden
from app.codec.binary.stored_key import StoredKey
from app.publish.model import Submission
from app.publish.rules import Rule
from workers.telemetry.metrics import record

log = logging.getLogger(__name__)

#: A missing rule can concern every phone, so each client and topic is logged only this often.
_LOG_INTERVAL_S = 60.0
_MAX_LOGGED = 1000


class Permissions(Rule):
    def __init__(self) -> None:
        self._logged: TTLCache[tuple[str | None, str], bool] = TTLCache(
            _MAX_LOGGED, _LOG_INTERVAL_S
        )
        self._lock = threading.Lock()

    def check_sender(self, submission: Submission) -> None:
        submission.sender.require_topic(submission.topic)

    def check_key(self, submission: Submission, key: StoredKey | None) -> None:
        sender, fields = submission.sender, key.fields if key else None
        sender.require_key(submission.topic, fields)
        if sender.reported_rules and not submission.dry_run:
            try:
                sender.reported_rules.require_key(submission.topic, fields)
            except Forbidden as refusal:
                self._report(submission, refusal)

    def _report(self, submission: Submission, refusal: Forbidden) -> None:
        sender, topic = submission.sender, submission.topic
        record("would_refuse", 1, topic)
        with self._lock:
            if (sender.client_id, topic) in self._logged:
                return
            self._logged[sender.client_id, topic] = True
        log.warning(
            "auth.rules would refuse request %s of client %.100a and user %.100a to %s: %s",
            *(submission.request_id, sender.client_id, sender.user, topic, refusal),
        )
