"""A batch into the one message that the pool delivers. Every size is checked before it leaves."""

from app.codec.errors import TooLarge
from app.ingest.batch import INVALID, Batch
from app.ingest.submission import Submission
from app.publish.errors import Unavailable
from app.publish.topics import Topics
from app.quarantine.format import quarantine_value
from workers.messages import ANY_PARTITION, Produce, Run

#: Kafka's limit covers a record with the headers of its own and of its request.
_FRAMING_BYTES = 87
_HEADER_FRAMING_BYTES = 10


def measure(run: Run, limit_bytes: int, first: int | None) -> int:
    """The bytes in a run. `first` is the position of its first record in the request."""
    shared = len(run.key or b"")
    for name, content in run.headers or ():
        shared += _HEADER_FRAMING_BYTES + len(name.encode()) + len(content or b"")
    room = limit_bytes - _FRAMING_BYTES - shared
    size = sum(map(len, run.values))
    if size > room and max(map(len, run.values)) > room:
        at, value = next(pair for pair in enumerate(run.values) if len(pair[1]) > room)
        path = "record" if first is None else f"records[{first + at}]"
        raise TooLarge(
            f"{path} takes {shared + len(value)} bytes, but {run.topic} holds records of at most "
            f"{limit_bytes - _FRAMING_BYTES}",
            path,
        )
    return size + shared * len(run.values)


def pack(
    submission: Submission, batch: Batch, topics: Topics, quarantine: str | None, most_bytes: int
) -> Produce:
    """The valid records in their order, and after them the quarantined ones in theirs."""
    limit_bytes = topics.rules(submission.topic).limit_bytes
    size = records = 0
    for run in batch.runs:
        size += measure(run, limit_bytes, records)
        records += len(run.values)
    runs = batch.runs
    if batch.rejected and quarantine:
        if topics.lookup(quarantine) is None:
            raise Unavailable("The quarantine topic does not exist. Nothing was written.")
        held_limit_bytes = topics.rules(quarantine).limit_bytes
        limit_bytes = min(limit_bytes, held_limit_bytes)
        sources = [run for run in runs for value in run.values if value is INVALID]
        for run in runs:
            run.values = [value for value in run.values if value is not INVALID]
        runs = [run for run in runs if run.values]
        for rejected, source in zip(batch.rejected, sources, strict=True):
            partition = None if source.partition == ANY_PARTITION else source.partition
            value = quarantine_value(submission, batch, rejected, partition)
            runs.append(Run(quarantine, source.key, [value]))
            size += measure(runs[-1], held_limit_bytes, rejected.position)
            submission.charge(len(value))
            if size > most_bytes:
                break
    if size > most_bytes:
        raise TooLarge(f"The batch takes more than {most_bytes} bytes as Avro")
    return Produce(runs, records, size, limit_bytes)
