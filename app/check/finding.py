"""One line of the report of `check`, and every fault that it can find."""

from collections.abc import Iterable
from enum import Enum, unique
from typing import Literal, NamedTuple

from app.fetch import UNTRUSTED

Level = Literal["ok", "warning", "problem"]

_MAX_NAMES = 8


class Finding(NamedTuple):
    level: Level
    part: str
    text: str
    #: The name of the `Fault`, for programs.
    code: str | None = None
    fix: str | None = None
    #: Shell commands that carry out the fix.
    commands: tuple[str, ...] = ()


@unique
class Fault(Enum):
    """Each has its level and its advice. A warning is something that may be meant."""

    INVALID_SETTING = "problem", "Correct this, then check again."
    DOUBTFUL_SETTING = "warning", "Remove that setting, unless it is meant."
    UNMATCHED_PATTERN = (
        "warning",
        "Correct it. Only * and ? are wildcards, and a dot is just a dot, so write a* for a.*",
    )
    UNTRUSTED_SERVER = (
        "problem",
        "Set {} to a PEM file that includes its certificate's authority, and use a host name that "
        "the certificate has.",
    )
    CLOCK_OFF = "warning", "Synchronize the clocks, since tokens expire by this one."
    CLOCK_FAR_OFF = "problem", "Synchronize the clocks: Kafka refuses records from the future."

    REGISTRY_UNAVAILABLE = (
        "problem",
        "Start it, or correct its URL or login under kafka.serialization.",
    )
    MISSING_SCHEMA = "warning", "If clients post to such a topic, register the subject TOPIC-{}."
    REFUSED_VERSION = (
        "problem",
        "A refused phone sends its batch forever. Delete that version permanently, and register "
        "one that is valid Avro and has no rule for writing.",
    )
    RETIRED_VERSION = (
        "warning",
        "If clients still post in that version, register it as Avro. If not, delete it "
        "permanently.",
    )
    UNKNOWN_SUBJECT = "problem", "Name a subject that has a version already, with --subject."

    KEYS_UNAVAILABLE = "problem", "Start that server, or correct {}."
    PORTAL_WITHOUT_KEYS = "warning", "If it issues no tokens, remove auth.managementPortalUrl."
    NO_RULES = (
        "warning",
        "Add auth.rules, such as [{{when: {{authorities: ROLE_PARTICIPANT}}, topics: [NAME]}}], "
        "with a rule for each connector. auth.reportOnly lets you try them first.",
    )
    RULE_NEEDS_KEY = "warning", "It allows nothing there. Give those topics a rule without `key`."
    KEY_WITHOUT_USER = (
        "warning",
        "If phones post there, register a key schema that has projectId, userId and sourceId.",
    )

    KAFKA_UNAVAILABLE = (
        "problem",
        "Start Kafka, or correct bootstrap.servers or security.protocol under {}.",
    )
    KAFKA_LOGIN_REFUSED = "problem", "Correct the sasl settings under {}."
    CERTIFICATE_EXPIRES = "warning", "Replace it soon, and send the gateway SIGHUP."
    CERTIFICATE_EXPIRED = "problem", "Replace it, and send the gateway SIGHUP."
    NO_TOPICS = "problem", "Create a topic and register its schemas: the gateway does neither."
    MISSING_TOPIC = (
        "warning",
        "If clients post there, create the topic, or grant the account Describe on it.",
    )
    TOPICS_CLOSED = "warning", "Grant it Write on each topic that takes posts."
    ALL_TOPICS_CLOSED = "problem", "Grant it Write on the topics that take posts."
    SETTINGS_HIDDEN = "warning", "Grant it DescribeConfigs on them."
    NO_LEADER = "problem", "Start the brokers that hold them."
    TOO_FEW_IN_SYNC = "problem", "Start the brokers that hold them, or lower min.insync.replicas."
    COMPACTED_DATA = "problem", "Turn compaction off, and keep the records for as long as you need."
    COMPACTED_TOPIC = (
        "warning",
        "If each record matters, turn compaction off. If only a key's last one does, say so with "
        "`tombstones: true` under `topics`.",
    )
    SHORT_RETENTION = "warning", "Keep records for longer than their consumers could be down."
    ONE_REPLICA = "warning", "Give them three replicas, for which the cluster needs three brokers."
    LOSSY_FAILOVER = "warning", "Have two replicas acknowledge each record, and elect only those."

    SHARED_TOPIC_MISSING = "warning", "Start a gateway, which creates them, and then check again."
    SHARED_TOPIC_REFUSED = "problem", "{}"
    SHARED_TOPIC_SETTINGS = "problem", "Give it the settings with which a gateway creates it."
    SHARED_TOPIC_REPLICAS = "problem", "Add replicas."
    OLD_QUARANTINE = (
        "warning",
        "Run `sluicegate quarantine migrate`, which says when you can delete it.",
    )
    OLD_QUARANTINE_IN_USE = (
        "problem",
        "Replay or discard its entries, and delete it. A gateway then creates it anew.",
    )

    LOGIN_UNAVAILABLE = "problem", "Start that server, or correct {}. {}"
    LOGIN_CLIENT_REFUSED = (
        "problem",
        "Correct clientId and clientSecret under {}, and allow that client authorization_code.",
    )
    LOGIN_REQUEST_REFUSED = "problem", "Give the client the redirect URI {}, and allow its scopes."
    ROSTER_UNAVAILABLE = (
        "problem",
        "Correct console.portal. Its client needs the grant client_credentials, the resource {} "
        "and the scopes {}.",
    )
    NOTIFY_FAILED = "problem", "Correct its url. `apprise -vv -b test URL` shows the cause."

    TOKEN_NOT_READ = "warning", "Pipe a token in, or give `< /dev/null`."
    TOKEN_REFUSED = "problem", "Get a new access token, or correct auth if this one should pass."
    TOKEN_BLOCKED = "problem", "If it should pass, see `sluicegate block list` and `block remove`."
    TOKEN_WITHOUT_RIGHTS = "problem", "Grant it where the token is issued, then get a new token."
    TOKEN_LACKS_CLAIM = "warning", "Have the issuer add the claims, then get a new token."
    TOKEN_WITHOUT_RULE = "problem", "Add a rule, or compare these claims with the rules: {}."
    TOKEN_NEEDS_REPORT_ONLY = "warning", "Add a rule, or compare these claims with the rules: {}."

    def __init__(self, level: Level, advice: str) -> None:
        self.level, self._advice = level, advice

    def found(self, part: str, text: str, *blanks: str, commands: Iterable[str] = ()) -> Finding:
        """`blanks` fill the braces in the advice."""
        fix = self._advice.format(*blanks).strip()
        return Finding(self.level, part, text, self.name.lower(), fix, tuple(commands))


def untrusted(part: str, text: str, setting: str = "REQUESTS_CA_BUNDLE") -> Finding | None:
    """Return the finding for a failed connection, if the server's certificate was the cause."""
    # The second is OpenSSL's wording, which librdkafka passes on.
    is_cause = UNTRUSTED in text or "certificate verify failed" in text
    return Fault.UNTRUSTED_SERVER.found(part, text, setting) if is_cause else None


def listed(names: Iterable[str], *, in_full: bool) -> str:
    """Join names for a line, and unless `in_full`, give only the number of those past a few."""
    ordered = sorted(names)
    if in_full or len(ordered) <= _MAX_NAMES:
        return ", ".join(ordered)
    return f"{', '.join(ordered[:_MAX_NAMES])} and {len(ordered) - _MAX_NAMES} more (see --all)"
