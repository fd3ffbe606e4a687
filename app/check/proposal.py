"""What `check` says about a schema file, before it is registered."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from app.check.finding import Fault, Finding, listed
from app.check.schemas import ask_each, check_versions, gateway_subjects, registry_problem
from app.codec.errors import InvalidSchema
from app.codec.schema.files import read_schema_file
from app.codec.schema.parse import Schema, parse_schema
from app.codec.schema.types import Enum, Fixed, Record
from app.config import RegistrySettings, Settings
from app.registry.client import Registered, RegistryClient, RegistrySnapshot
from app.registry.errors import RegistryUnavailable, UnknownSchema, UnreadableSchema

#: Registries count their ids from 1.
_PROPOSED_ID = 0
_PART = "schema file"


class _RegistryWithProposal(RegistryClient):
    """The registry as it would be with one more version in every subject."""

    def __init__(self, settings: RegistrySettings, real: RegistryClient, schema: Schema) -> None:
        super().__init__(settings)
        self._real = real
        self._proposed = schema

    def version_numbers(self, subject: str, *, with_deleted: bool = False) -> list[int]:
        numbers = self._real.version_numbers(subject, with_deleted=with_deleted)
        return [*numbers, self._next_number(subject)]

    def id_of(self, subject: str, version: int, *, deleted: bool) -> int:
        is_proposed = version == self._next_number(subject)
        return _PROPOSED_ID if is_proposed else self._real.id_of(subject, version, deleted=deleted)

    def version(self, subject: str, version: int | None) -> Registered:
        number = self._next_number(subject)
        if version not in (None, number):
            return self._real.version(subject, version)
        rule = None
        # A version that is registered without rules inherits those of the one before it.
        with suppress(UnknownSchema, UnreadableSchema):
            rule = self._real.version(subject, None).write_rule
        return Registered(_PROPOSED_ID, self._proposed, number, rule)

    def _next_number(self, subject: str) -> int:
        return max(self._real.version_numbers(subject, with_deleted=True), default=0) + 1


def check_proposal(
    settings: Settings,
    path: Path,
    references: Sequence[Path],
    named: Sequence[str],
    *,
    in_full: bool,
) -> Iterator[Finding]:
    """Without `named` subjects, try those whose latest schema has the name of the file's type."""
    client = RegistrySnapshot(settings.registry)
    try:
        schema = _read_schema(path, references)
        known = gateway_subjects(settings, client.subjects())
        if named:
            subjects = {name if name in known else f"{name}-value" for name in named}
        else:
            subjects = _subjects_of_type(client, known, schema)
    except InvalidSchema as error:
        yield Fault.INVALID_SETTING.found(_PART, str(error))
        return
    except (RegistryUnavailable, UnknownSchema) as error:
        yield registry_problem(str(error))
        return
    if unknown := sorted(
        name for name in named if name not in known and f"{name}-value" not in known
    ):
        text = f"the gateway knows no subject or topic {', '.join(unknown)}"
        yield Fault.UNKNOWN_SUBJECT.found(_PART, text)
    elif not subjects:
        text = f"no subject's latest schema is named {schema.root.name}"
        yield Fault.UNKNOWN_SUBJECT.found(_PART, text)
    else:
        where = listed(subjects, in_full=in_full)
        yield Finding("ok", _PART, f"{path} is tried as the next version of {where}")
        proposed = _RegistryWithProposal(settings.registry, client, schema)
        yield from check_versions(settings, proposed, sorted(subjects), in_full=in_full)


def _subjects_of_type(client: RegistryClient, subjects: list[str], schema: Schema) -> set[str]:
    def has_that_type(subject: str) -> bool:
        with suppress(UnknownSchema, UnreadableSchema):
            return client.version(subject, None).schema.root.name == schema.root.name
        return False

    if not isinstance(schema.root, Record | Enum | Fixed):
        return set()
    return {subject for subject, has_it in ask_each(has_that_type, subjects).items() if has_it}


def _read_schema(path: Path, references: Sequence[Path]) -> Schema:
    texts: list[str] = []
    # Each file is parsed with those before it, so that an error names the right one.
    for file in (*references, path):
        try:
            text = read_schema_file(file)
            schema = parse_schema(text, texts)
        except InvalidSchema as error:
            raise InvalidSchema(f"{file}: {error}") from None
        texts.append(text)
    return schema
