"""The cause and the cure of each refusal and each other reason for a call, in plain words."""

from typing import NamedTuple

_PARTICIPANT = "The participant"
_COORDINATOR = "The study team"
_DEVELOPER = "The app's developers"
_OPERATOR = "The platform's operator"


class Explanation(NamedTuple):
    title: str
    cause: str
    cure: str
    #: Who can put it right.
    who: str


def _app_fault(title: str, cause: str) -> Explanation:
    cure = (
        "Ask the participant to update the app. If that does not help, send the details of this "
        "refusal to the app's developers. Do not reinstall the app, which would delete the data "
        "that is waiting on the phone."
    )
    return Explanation(title, cause, cure, _DEVELOPER)


def _outage(title: str, cause: str) -> Explanation:
    cure = (
        "The participant need do nothing: the phone keeps its data and tries again. If this lasts "
        "for more than an hour, tell the platform's operator."
    )
    return Explanation(title, cause, cure, _OPERATOR)


_CONNECTION_CURE = (
    "This usually passes by itself. If it does not, ask the participant to connect to Wi-Fi and "
    "leave the app open for a few minutes."
)
_SCHEMA_CURE = (
    "Ask the platform's operator to register the data format that this version of the app uses. "
    "The phone then sends what it has kept."
)
_LOG_IN_CURE = (
    "Ask the participant to open the app while online. If it is still refused, pair the app again "
    "with a new QR code. Do not reinstall it, which would delete the data that is waiting."
)
_UNREADABLE = _app_fault("Unreadable upload", "The app sent data that the gateway cannot read.")
_KAFKA_DOWN = _outage("Storage is down", "The gateway could not reach the platform's storage.")

EXPLANATIONS = {
    "bad_request": _app_fault("Faulty request", "The app's request breaks the rules of uploading."),
    "broken_body": Explanation(
        "Upload cut short",
        "The upload arrived incomplete or damaged, most often because the connection dropped.",
        _CONNECTION_CURE,
        _PARTICIPANT,
    ),
    "upload_timeout": Explanation(
        "Connection too slow",
        "The upload took so long to arrive that the gateway stopped waiting.",
        _CONNECTION_CURE,
        _PARTICIPANT,
    ),
    "client_gone": Explanation(
        "Phone hung up",
        "The phone closed the connection before the gateway had begun to store its upload.",
        _CONNECTION_CURE,
        _PARTICIPANT,
    ),
    "malformed_json": _UNREADABLE,
    "malformed_record_set": _UNREADABLE,
    "invalid_envelope": _UNREADABLE,
    "empty_stream": _app_fault("Empty upload", "The app began an upload and sent nothing in it."),
    "token_missing": Explanation(
        "Not logged in", "The upload came with no proof of who sent it.", _LOG_IN_CURE, _PARTICIPANT
    ),
    "token_rejected": Explanation(
        "Login no longer valid",
        "The app's login has expired or is not accepted, and the app has not got a new one.",
        _LOG_IN_CURE,
        _PARTICIPANT,
    ),
    "forbidden": Explanation(
        "Not allowed to send this",
        "The login is valid, but does not cover the project, participant or device that the data "
        "is labelled with. This happens after a device is swapped or a participant is moved or "
        "discontinued.",
        "Check in ManagementPortal that the participant is active in this project and has this "
        "device. Then ask them to open the app, or pair it again.",
        _COORDINATOR,
    ),
    "blocked": Explanation(
        "Blocked",
        "An operator has blocked the sender, or a participant, device or project in its upload.",
        "If the block is no longer needed, ask the platform's operator to remove it. If it was "
        "for a lost phone, pair the participant's new one.",
        _OPERATOR,
    ),
    "quota_exceeded": Explanation(
        "Sending too fast",
        "The sender has sent more in a minute than one sender may. A phone that was offline for "
        "long can do this while it catches up.",
        "This usually passes by itself. If it does not, ask the platform's operator whether the "
        "quota is too low or the app is faulty.",
        _OPERATOR,
    ),
    "unknown_topic": Explanation(
        "Unknown kind of data",
        "The app sends a kind of data for which the platform has no topic.",
        "Ask the platform's operator to create the topic, or turn this kind of data off in the "
        "app's settings for the study.",
        _OPERATOR,
    ),
    "unknown_partition": _app_fault(
        "Unknown partition", "The app addresses a part of the topic that does not exist."
    ),
    "too_large": Explanation(
        "Upload too large",
        "The upload, or one record in it, is larger than the platform takes.",
        "Ask the platform's operator to raise the limit, or to make the app send smaller batches.",
        _OPERATOR,
    ),
    "schema_not_named": _app_fault(
        "Data format not stated", "The app does not say which format its data has."
    ),
    "invalid_record": Explanation(
        "Data does not fit its format",
        "A value is missing or of the wrong kind. The sender tries the same upload again and "
        "again, and newer data may wait behind it.",
        "Ask the platform's operator why quarantine did not set the faulty record aside, which "
        "would let the rest through. Tell the app's developers which field is at fault.",
        _OPERATOR,
    ),
    "unknown_schema": Explanation(
        "Unknown data format",
        "The app uses a data format that the platform does not know, often after an app update.",
        _SCHEMA_CURE,
        _OPERATOR,
    ),
    "unusable_schema": Explanation(
        "Unusable data format",
        "The app's data format cannot be stored in this topic without losing something.",
        _SCHEMA_CURE,
        _OPERATOR,
    ),
    "idempotency_key_reused": _app_fault(
        "Upload label used twice", "The app gave two different uploads the same label."
    ),
    "rehearsal": Explanation(
        "Rehearsal",
        "The upload was valid, but reached a gateway that only rehearses and stores nothing.",
        "Nothing needs doing, unless real phones are pointed at that gateway.",
        _OPERATOR,
    ),
    "internal_error": _outage("Gateway fault", "The gateway failed while it handled the upload."),
    "unavailable": _outage("Gateway not ready", "The gateway could not take uploads just then."),
    "overloaded": _outage("Gateway too busy", "The gateway had more uploads than it could handle."),
    "request_timeout": _outage("Gateway too slow", "The gateway ran out of time for the upload."),
    "keys_unavailable": _outage(
        "Logins cannot be checked", "The gateway could not reach the platform's login service."
    ),
    "blocks_unavailable": _outage(
        "Blocks cannot be checked", "The gateway could not read its list of blocked senders."
    ),
    "registry_unavailable": _outage(
        "Formats cannot be checked", "The gateway could not reach the list of data formats."
    ),
    "kafka_unavailable": _KAFKA_DOWN,
    "kafka_interrupted": _KAFKA_DOWN,
    "kafka_timeout": _outage("Storage is slow", "The platform's storage did not answer in time."),
    "kafka_failed": _outage("Storage failed", "The platform's storage could not take the data."),
    "kafka_refused": Explanation(
        "Storage refuses the gateway",
        "The platform's storage does not let the gateway write this data.",
        "Tell the platform's operator now, since this will not pass by itself. The phone keeps its "
        "data meanwhile.",
        _OPERATOR,
    ),
    "unsupported_media_type": _app_fault(
        "Unsupported upload", "The app packs its data in a way that the gateway does not take."
    ),
    "not_acceptable": _app_fault(
        "Unsupported reply", "The app asks for a kind of reply that the gateway does not give."
    ),
}


#: A refusal has no entry here, since its check explains it.
OTHER_REASONS = {
    "quarantined": Explanation(
        "Records in quarantine",
        "These records do not fit their format. They are kept safe, but are not in the study's "
        "data.",
        "Tell the app's developers which field is at fault. The platform's operator can then "
        "replay the records. The participant need do nothing, unless the app must be updated.",
        _OPERATOR,
    ),
    "wrong_clock": Explanation(
        "Wrong date",
        "The records arrive, but are dated in the future or before the study began. They count "
        "for no day, and an analysis would miss them.",
        "Ask the participant to set the date and time of this device to automatic. If the clock "
        "is right, tell the app's developers.",
        _PARTICIPANT,
    ),
    "stopped": Explanation(
        "Data has stopped",
        "This data is overdue. The device may be off, offline or not worn, a battery saver may "
        "have stopped the app, or a task may not have been done.",
        "Ask the participant to charge and wear the device, connect to Wi-Fi and open the app. It "
        "then sends the data that it has kept.",
        _PARTICIPANT,
    ),
    "never_sent": Explanation(
        "Nothing has come",
        "ManagementPortal has this participant or device, but no gateway has heard from it.",
        "Ask the participant to finish pairing and open the app. If the device's data does not "
        "pass through the gateway, the platform's operator can take it off this list.",
        _COORDINATOR,
    ),
}


def explain(check: str) -> Explanation:
    """A newer gateway may record a check that this version does not know."""
    return EXPLANATIONS.get(check) or Explanation(
        check.replace("_", " ").capitalize(),
        "The gateway refused the upload. The phone keeps its data and tries again.",
        "Send the details of this refusal to the platform's operator.",
        _OPERATOR,
    )
