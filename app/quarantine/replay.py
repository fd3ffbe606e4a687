"""Sends quarantined records on to their topics, as one more source of the pipeline.

An entry is removed only after Kafka has acknowledged its record. So a replay that is interrupted,
or that runs beside another, may repeat records, but loses none.
"""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import takewhile

import msgspec
from msgspec import Raw

from app.audit import Action, record_action
from app.auth.permissions import Grants
from app.auth.sender import Sender
from app.codec.json.envelope import Header
from app.codec.schema.mapping import extends
from app.codec.stats import NO_STATS, ConversionStats
from app.overload.deadline import Deadline
from app.pool import command_config
from app.publish.model import Batch, Form, Group, Owner, Submission
from app.publish.pipeline import Pipeline, Prepared
from app.publish.rules import CORRECTED_HEADER
from app.quarantine.backlog import Backlog, QuarantineEntry
from app.quarantine.corrections import BadCorrection, Correction, is_changed
from app.quarantine.format import Quarantined, TokenFacts
from app.quarantine.store import QuarantineWriter, rounds
from app.registry.catalog import LATEST
from app.terminal import CommandFailed
from workers.topics.shared import SharedTopicError

_MAX_FAULTS = 100


@dataclass(frozen=True, slots=True)
class ReplayResult:
    held: QuarantineEntry
    #: None unless the entry stays in quarantine.
    why_left: str | None = None
    stats: ConversionStats = NO_STATS
    prepared: Prepared | None = None
    #: Whether the value is not quite the one that was sent.
    is_altered: bool = False


def decode_entry(entry: Quarantined, schema: int | str | None) -> Batch:
    is_binary = entry.json is None
    return Batch(
        key_schema=None,
        value_schema=LATEST if schema is None else schema,
        groups=[Group(entry.key, 1, entry.partition, entry.headers, entry.timestamp_ms)],
        values=[entry.binary if entry.json is None else Raw(entry.json.strip().encode())],
        form=Form.BINARY if is_binary else Form.JSON,
        key_path="key",
        value_path="value",
    )


class Replay:
    def __init__(
        self,
        pipeline: Pipeline,
        corrections: Mapping[str, Correction],
        action: Action,
        *,
        drop_ignored: bool,
    ) -> None:
        """`action` says who changes values and why, if any are changed."""
        self._pipeline = pipeline
        self._corrections = corrections
        self._action = action
        self._drop_ignored = drop_ignored
        self._began_at = time.monotonic()
        self._extensions = lru_cache(maxsize=1024)(self._find_extensions)

    def rehearse(self, entries: Iterable[QuarantineEntry]) -> Iterator[ReplayResult]:
        """Run every check of `send`, and write nothing."""
        return map(self._judge, entries)

    def send(self, entries: Iterable[QuarantineEntry], backlog: Backlog) -> Iterator[ReplayResult]:
        """Yield each entry's result, in order, once Kafka has its record and its tombstone."""
        config, is_audited = command_config(backlog.settings), False
        writer = QuarantineWriter(config)
        for results in rounds(self.rehearse(entries), _size_bytes):
            removed = backlog.removed_by_now()
            waiting = [result for result in results if result.held.place.key not in removed]
            if not is_audited and any(result.is_altered for result in waiting):
                record_action(config, self._action)
                is_audited = True
            self._deliver(waiting, writer)
            yield from waiting

    def _judge(self, held: QuarantineEntry) -> ReplayResult:
        if held.defect or held.entry is None:
            return ReplayResult(held, held.defect)
        entry = held.entry
        if self._corrections:
            try:
                entry = self._corrections[held.id].applied_to(held, entry)
            except BadCorrection as error:
                return ReplayResult(held, str(error))
        sender = _first_sender(entry, held.owner)
        schema, prepared = self._best_schema(entry, sender)
        is_altered = bool(prepared.outcome.stats.ignored) or is_changed(held.entry, entry)
        if is_altered and not prepared.outcome.refusal:
            prepared = self._prepare(self._with_trace(entry), sender, schema)
        if refusal := prepared.outcome.refusal:
            return ReplayResult(held, refusal.message)
        return ReplayResult(held, None, prepared.outcome.stats, prepared, is_altered)

    def _best_schema(self, entry: Quarantined, sender: Sender) -> tuple[int | str | None, Prepared]:
        """Try the schema in which the value was sent, and then later ones that hold more of it."""
        sent = entry.sent_schema
        first = self._prepare(entry, sender, sent)
        refusal = first.outcome.refusal
        if sent is not None and (refusal.faults if refusal else first.outcome.stats.ignored):
            paths = frozenset(fault.path for fault in (refusal.faults if refusal else ()))
            for schema_id in self._extensions(entry.topic, sent, entry.json is None, paths):
                if not (later := self._prepare(entry, sender, schema_id)).outcome.refusal:
                    return schema_id, later
        return sent, first

    def _with_trace(self, entry: Quarantined) -> Quarantined:
        """Add the header that tells consumers that this is not quite what was sent."""
        action = self._action
        trace = {"by": action.by, "at": action.at, "reason": action.reason, "fault": entry.reason}
        header = Header(CORRECTED_HEADER, msgspec.json.encode(trace))
        return msgspec.structs.replace(entry, headers=[*(entry.headers or ()), header])

    def _find_extensions(
        self, topic: str, sent_schema: int | str, binary: bool, faulty_paths: frozenset[str]
    ) -> list[int]:
        """List the versions that may give a meaning to what the sent schema had none for.

        They keep the meaning of everything else. The newest comes first.
        """
        catalog, subject = self._pipeline.catalog, f"{topic}-value"
        if not catalog.has_subject(subject):
            return []
        sent = catalog.schema(sent_schema)
        later = takewhile(lambda version: version.id != sent_schema, catalog.versions(subject))
        return [
            version.id
            for version in later
            if extends(sent, version.schema, binary=binary, faulty_paths=list(faulty_paths))
        ]

    def _prepare(self, entry: Quarantined, sender: Sender, schema: int | str | None) -> Prepared:
        submission = Submission(
            entry.topic,
            sender,
            entry.request_id,
            received_at=self._began_at,
            max_faults=_MAX_FAULTS,
            drop_unknown=self._drop_ignored,
        )
        prepared = self._pipeline.prepare(submission, partial(decode_entry, entry, schema))
        if (refusal := prepared.outcome.refusal) and refusal.check.is_outage:
            raise CommandFailed(refusal.message)
        return prepared

    def _deliver(self, results: list[ReplayResult], writer: QuarantineWriter) -> None:
        ready = [(result.held, result.prepared) for result in results if result.prepared]
        outcomes = self._pipeline.deliver_each([prepared for _, prepared in ready], Deadline())
        stored = [held.place for (held, _), o in zip(ready, outcomes, strict=True) if not o.refusal]
        try:
            writer.remove(stored)
        except SharedTopicError as error:
            kept = f"{len(stored)} records were stored but are still in quarantine"
            raise _interrupted(str(error), kept) from None
        for refusal in (outcome.refusal for outcome in outcomes if outcome.refusal):
            doubt = f"Up to {len(ready) - len(stored)} records may have been stored"
            raise _interrupted(refusal.detail or refusal.check, doubt)


def _first_sender(entry: Quarantined, owner: Owner) -> Sender:
    """Stand in for the token that sent the record, so that every block which stops it holds."""
    token = entry.token
    # Where the entry does not say whose token it was, it may have been the user's own.
    may_be_own = not (token.subject or token.provider or token.is_client)
    return _sender_of(token, owner.user if may_be_own else token.subject)


@lru_cache(maxsize=1024)
def _sender_of(token: TokenFacts, user: str | None) -> Sender:
    # The key was authorized when it was sent, so there are no rules, and every key is granted.
    grants = Grants(
        user, has_write_scope=True, unrestricted=True, participant_projects=token.projects
    )
    return Sender(
        "operator",
        math.inf,
        grants,
        issuer=token.provider,
        client_id=token.client_id,
        issued_at_epoch_s=token.issued_at_epoch_s,
        is_client=token.is_client,
        is_radar=token.provider is None,
        is_replay=True,
        sources=token.sources,
    )


def _size_bytes(result: ReplayResult) -> int:
    batch = result.prepared and result.prepared.batch
    return len(result.held.stored.value or b"") + (sum(batch.sizes_bytes) if batch else 0)


def _interrupted(cause: str, consequence: str) -> CommandFailed:
    """An outage has ended the replay. The message says what the next one will repeat."""
    text = f"Kafka failed ({cause}). {consequence}; the next replay sends them again."
    return CommandFailed(text)
