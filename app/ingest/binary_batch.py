"""A RecordSet into a batch. Its values are stored as sent, under the versions that it names."""

from app.codec.binary.recordset import read_record_set
from app.codec.binary.wire import frame
from app.codec.errors import InvalidRecord
from app.codec.limits import PARSING
from app.ingest.batch import INVALID, RECORD_OVERHEAD_BYTES, Batch, Rejections
from app.ingest.catalog import Catalog, checker, own_encoder
from app.ingest.keys import record_set_key
from app.ingest.submission import Submission
from workers.messages import Run


def convert_record_set(
    submission: Submission,
    catalog: Catalog,
    rejections: Rejections,
    body: bytes,
    place: int,
    most_records: int,
) -> Batch:
    with PARSING:
        record_set = read_record_set(body, most_records)
        values = record_set.values
        submission.records = len(values)
        submission.charge(2 * len(body) + len(values) * RECORD_OVERHEAD_BYTES)
    key_schema = catalog.version(f"{submission.topic}-key", record_set.key_version)
    value_schema = catalog.version(f"{submission.topic}-value", record_set.value_version)
    key = record_set_key(submission, own_encoder(key_schema), record_set)

    prefix = frame(value_schema.id)
    framed = [prefix + value for value in values]
    check = checker(value_schema.schema)
    for at in check.doubtful(values):
        submission.check_time()
        try:
            path = f"records[{at}].value"
            framed[at] = prefix + check.decoded_part(values[at], path, submission.notes)
        except InvalidRecord as error:
            framed[at] = INVALID
            rejections.add(at, error, values[at])
    run = Run(submission.topic, key, framed, place)
    runs = [run] if framed else []
    return Batch(runs, key_schema.id, value_schema.id, sent_schema=value_schema.id, binary=True)
