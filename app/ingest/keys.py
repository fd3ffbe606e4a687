"""Keys are converted, mapped and given their project first, and authorized as they will be kept."""

import msgspec
from msgspec import Raw

from app.codec.binary.recordset import RecordSet
from app.codec.encoder import Encoder
from app.codec.errors import InvalidRecord
from app.codec.keys import StoredKey, stored_key
from app.codec.schema.types import NO_DEFAULT, Record, null_of
from app.ingest.catalog import Catalog
from app.ingest.submission import Submission
from app.publish.topics import Topics


def json_key(submission: Submission, encoder: Encoder, text: Raw, path: str) -> bytes:
    key = _convert(submission, encoder, text, path)
    if key.owner and key.owner.get("projectId", "") is None:
        expected = "a project, since the token has no default project"
        raise InvalidRecord.at(f"{path}.projectId", expected)
    submission.author.authorize(key.owner)
    return key.data


def check_null_key(submission: Submission, catalog: Catalog, topics: Topics, path: str) -> None:
    submission.owner = None
    submission.author.authorize(None)
    if catalog.has_subject(f"{submission.topic}-key"):
        raise InvalidRecord.at(path, "a key, since the topic has a key schema")
    if topics.rules(submission.topic).needs_key:
        raise InvalidRecord.at(path, "a key, since the topic is compacted")


def record_set_key(submission: Submission, encoder: Encoder, record_set: RecordSet) -> bytes:
    user = submission.author.user if record_set.user is None else record_set.user
    submission.owner = {
        "projectId": record_set.project,
        "userId": user,
        "sourceId": record_set.source,
    }
    root = encoder.source.root
    if not isinstance(root, Record):
        submission.author.authorize(None)
        raise InvalidRecord.at("key", "a record as the topic's key schema, for a RecordSet")
    members = {name: part for name, part in submission.owner.items() if name in root.fields}
    key = _convert(submission, encoder, Raw(msgspec.json.encode(members)), "key")
    submission.author.authorize(key.owner)
    return key.data


def _convert(submission: Submission, encoder: Encoder, text: Raw, path: str) -> StoredKey:
    project = submission.author.default_project
    root = encoder.source.root
    field = root.fields.get("projectId") if isinstance(root, Record) else None
    # A schema that cannot hold a null project gets the default one before it is read.
    needs_project = field and null_of(field.type) is NO_DEFAULT
    fill = {"projectId": project} if needs_project and project else None
    data = encoder.encode(text, path, submission.notes, fill)
    key = stored_key(encoder.target.root, data, project)
    submission.owner = key.owner
    return key
