"""One batch from its decoded form to its stored form: authorize, choose the schema, encode."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from operator import attrgetter

from msgspec import Raw
from msgspec.structs import replace

from app.codec.binary.stored_key import StoredKey
from app.codec.errors import Fault, InvalidEnvelope, InvalidRecord
from app.codec.json.envelope import NULL
from app.codec.stats import NO_STATS, ReadOptions
from app.config import Settings
from app.errors import CheckFailed, Reason, Refused, Unavailable
from app.publish import keys
from app.publish.entries import Entries
from app.publish.model import (
    MAX_DIVISIBLE_BYTES,
    RECORD_OVERHEAD_BYTES,
    Batch,
    EncodedBatch,
    Form,
    Outcome,
    Owner,
    QuarantinedRecord,
    SlicedBatch,
    Submission,
    Tally,
)
from app.publish.refusal import Refusal
from app.publish.rules import Rule, check_headers
from app.publish.runs import build_runs
from app.publish.topics import Topics
from app.publish.values import EncodedValues, ValueMeter, encode_slices, encode_values
from app.registry.catalog import Catalog, Route, SchemaName
from app.registry.errors import RegistryUnavailable

_MIN_BATCH_BYTES = 16 * 1024 * 1024


class Preparation:
    """Used once, by one thread. It keeps what it has learned, so that a refusal can report it."""

    def __init__(
        self,
        submission: Submission,
        settings: Settings,
        catalog: Catalog,
        topics: Topics,
        rules: Sequence[Rule],
    ) -> None:
        self._submission = submission
        self._catalog = catalog
        self._topics = topics
        self._rules = rules
        self._max_records = settings.server.max_records
        # A RecordSet holds its key once, but Kafka gets it with every record.
        max_bytes = max(_MIN_BATCH_BYTES, 2 * settings.server.max_request_bytes)
        max_bytes = MAX_DIVISIBLE_BYTES if submission.is_divisible else max_bytes
        self._meter = ValueMeter(submission.budget, max_bytes)
        self._topic_settings = settings.topic(submission.topic)
        self._quarantine_enabled = settings.quarantine.enabled
        drop_unknown = submission.drop_unknown or self._topic_settings.drop_unknown
        self._options = ReadOptions(submission.max_faults, drop_unknown)

        self._routes: dict[str, Route] = {}
        self._faults: list[Fault] = []
        self._records = 0
        self._tallies: dict[Owner, Tally] = {}
        self._tally_of_key: dict[bytes | None, Tally] = {}
        self._last_owner: Owner | None = None
        self._stats = NO_STATS
        self._quarantined: list[QuarantinedRecord] = []

    def encode(self, decoded: Batch | SlicedBatch) -> EncodedBatch:
        """Raises CheckFailed, or PoolError if Kafka's topics cannot be listed."""
        submission = self._submission
        # A partition in the path is checked even if no record will use it.
        if decoded.partition is not None:
            self._topics.partition(submission.topic, decoded.partition, submission.deadline)
        batch = self._compiled(decoded) if isinstance(decoded, SlicedBatch) else decoded
        self._records = len(batch.values)
        if batch.form is not Form.ENCODED:
            submission.budget.charge(self._records * RECORD_OVERHEAD_BYTES)
        for group in batch.groups:
            if group.headers:
                check_headers(group.headers, submission.sender)
        starts = [0, *accumulate(map(attrgetter("count"), batch.groups))]

        stored_keys = self._authorized_keys(batch, starts)
        values = self._values(batch)
        if values.invalid or self._stats.ignored:
            self._require_confirmed_schemas()
        quarantine = None
        if values.invalid and not self._faults and self._wants_quarantine():
            quarantine = self._topics.quarantine(submission.deadline)
        for invalid in values.invalid:
            key = stored_keys[bisect_right(starts, invalid.position) - 1]
            tally = self._tally_of_key[key.data if key else None]
            if quarantine and not quarantine.obstacle:
                fault = invalid.faults[0]
                self._quarantined.append(
                    QuarantinedRecord(invalid.position, fault.path, str(fault))
                )
                tally.quarantined += 1
            else:
                self._last_owner = self._last_owner if self._faults else tally.owner
                self._faults += invalid.faults
        if self._faults:
            raise self._refusal(quarantine.obstacle if quarantine else None)
        sent = route.sent if (route := self._routes.get("value")) else None
        entries = Entries(submission, batch, sent, quarantine) if quarantine else None
        encoded = build_runs(submission, batch, stored_keys, values, entries, self._meter.max_bytes)
        for run in encoded.runs:
            if not run.entry_head:
                self._tally_of_key[run.key].runs.append(run)
        return encoded

    def outcome(self, refusal: Refusal | None = None) -> Outcome:
        submission = self._submission
        key = route.stored if (route := self._routes.get("key")) else None
        value = route.stored if (route := self._routes.get("value")) else None
        return Outcome(
            submission.topic,
            submission.sender,
            topic_exists=self._topics.is_known(submission.topic),
            dry_run=submission.dry_run,
            refusal=refusal,
            records=self._records,
            tallies=list(self._tallies.values()),
            last_owner=self._last_owner,
            stats=self._stats,
            key_schema=key,
            value_schema=value,
            key_schema_id=key.id if key else None,
            value_schema_id=value.id if value else None,
            quarantined=self._quarantined,
        )

    def _wants_quarantine(self) -> bool:
        """By default only a participant's records are held, since a phone cannot mend them."""
        enabled, submission = self._quarantine_enabled, self._submission
        is_on = submission.sender.is_participant if enabled is None else enabled
        return is_on and submission.may_quarantine

    def _refusal(self, quarantine_obstacle: str | None) -> CheckFailed:
        """The error for a batch with invalid records that quarantine does not hold.

        If the operator has turned quarantine on and its topic cannot be used, the fault is ours,
        and the client is told to try again. Otherwise it is told which records are invalid.
        """
        error: CheckFailed = InvalidRecord(self._faults[: self._submission.max_faults])
        if quarantine_obstacle and self._quarantine_enabled:
            error = Unavailable("Quarantine cannot hold an invalid record. Nothing was written.")
        error.detail = quarantine_obstacle
        return error

    def _route(self, side: str, name: SchemaName | None, *, is_binary: bool = False) -> Route:
        """Choose the stored schema, once for each side of the batch."""
        if side not in self._routes:
            if name is None:
                text = f"The body has neither a numeric {side}_schema_id nor a {side}_schema"
                raise Refused(Reason.SCHEMA_NOT_NAMED, text, f"{side}_schema_id")
            sent = self._submission
            self._routes[side] = self._catalog.route(
                f"{sent.topic}-{side}", name, sent.received_at, sent.deadline, is_binary=is_binary
            )
        return self._routes[side]

    def _require_confirmed_schemas(self) -> None:
        """Raise RegistryUnavailable if the latest version could not be confirmed.

        Call it when a record is invalid or has unknown fields. The record may be right in a newer
        version than the one we know, so the client must send it again when the registry is back.
        """
        for route in self._routes.values():
            if route.outage:
                raise RegistryUnavailable(route.outage)

    def _compiled(self, batch: SlicedBatch) -> Batch:
        try:
            encoder = self._route("value", batch.value_schema).encoder
        except CheckFailed:
            # It is raised again later, after any failure that comes before it.
            return batch.parse()
        return encode_slices(self._meter, batch, encoder, self._max_records) or batch.parse()

    def _authorized_keys(self, batch: Batch, starts: list[int]) -> list[StoredKey | None]:
        """Return the stored key of each group. Each distinct one is converted and checked once."""
        submission, is_string = self._submission, self._topic_settings.string_keys
        if batch.string_keys not in (None, is_string):
            kind = "plain strings" if is_string else "Avro"
            raise InvalidEnvelope(f"The keys of {submission.topic} are {kind}")
        if not batch.groups and batch.key_schema is not None and not is_string:
            self._route("key", batch.key_schema)
        known: dict[object, tuple[StoredKey | None, Tally]] = {}
        stored_keys = []
        for group, start in zip(batch.groups, starts, strict=False):
            sent = bytes(group.key) if isinstance(group.key, Raw) else group.key
            if not (found := known.get(sent)):
                key, owner = self._authorized_key(batch, group.key, batch.key_path.format(start))
                found = known[sent] = key, self._tallies.setdefault(owner, Tally(owner))
                self._tally_of_key[key.data if key else None] = found[1]
            key, tally = found
            self._last_owner = tally.owner
            tally.records += group.count
            if group.partition is not None:
                self._topics.partition(submission.topic, group.partition, submission.deadline)
            submission.budget.charge(3 * RECORD_OVERHEAD_BYTES + (len(key.data) if key else 0))
            stored_keys.append(key)
        return stored_keys

    def _authorized_key(
        self, batch: Batch, sent: Raw | Owner | bytes | None, path: str
    ) -> tuple[StoredKey | None, Owner]:
        submission = self._submission
        self._last_owner = None
        try:
            key = None if sent is None else self._convert_key(batch, sent, path)
            self._last_owner = Owner.of(key.fields) if key and key.fields else None
            for rule in self._rules:
                rule.check_key(submission, key)
            if key is None:
                self._check_key_is_optional(path)
        except InvalidRecord as error:
            self._require_confirmed_schemas()
            # Nobody can tell whose record this is, so it cannot be quarantined.
            self._faults += error.faults
            if len(self._faults) >= submission.max_faults:
                raise InvalidRecord(self._faults[: submission.max_faults]) from None
            key = None
        return key, self._last_owner or Owner()

    def _convert_key(self, batch: Batch, sent: Raw | Owner | bytes, path: str) -> StoredKey:
        sender, is_string = self._submission.sender, self._topic_settings.string_keys
        if isinstance(sent, bytes):
            return keys.quarantined_key(
                self._catalog, sent, self._submission.deadline, is_string=is_string
            )
        if isinstance(sent, Owner):
            ids = replace(sent, user=sender.user) if sent.user is None else sent
            encoder = self._route("key", batch.key_schema).encoder
            key, stats = keys.record_set_key(encoder, ids, self._options, sender.default_project)
        elif is_string:
            key, stats = keys.string_key(sent, path)
        else:
            encoder = self._route("key", batch.key_schema).encoder
            key, stats = keys.json_key(encoder, sent, path, self._options, sender)
        self._stats += stats
        return key

    def _check_key_is_optional(self, path: str) -> None:
        topic, deadline = self._submission.topic, self._submission.deadline
        is_avro = not self._topic_settings.string_keys
        if is_avro and self._catalog.has_subject(f"{topic}-key", deadline):
            raise InvalidRecord.at(path, "a key, since the topic has a key schema")
        if self._topics.limits(topic, deadline).needs_key:
            raise InvalidRecord.at(path, "a key, since the topic is compacted")

    def _values(self, batch: Batch) -> EncodedValues:
        tombstones, route = self._topic_settings.tombstones, None
        # Tombstones need no schema. An empty batch has the schema checked that it names.
        if batch.values:
            may_be_null = tombstones and batch.form is Form.JSON
            is_needed = not (may_be_null and all(value == NULL for value in batch.values))
        else:
            is_needed = batch.value_schema is not None
        if is_needed:
            route = self._route("value", batch.value_schema, is_binary=batch.form is Form.BINARY)
        values = encode_values(
            self._meter,
            batch,
            route,
            self._options,
            tombstones=tombstones,
            find_all=self._wants_quarantine(),
        )
        self._stats += values.stats
        return values
