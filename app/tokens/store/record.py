"""Makes the one record that consumers read from an accepted reply. No I/O."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import avro.constants
import avro.schema

from app.tokens.dil.columns import (
    DATE_KINDS,
    Column,
    avro_name,
    avro_schema,
    infer_columns,
    parse_columns,
    scalar_kind,
)
from app.tokens.dil.conversion import Converter, clean_keys_deeply
from app.tokens.dil.dates import date_format, time_zone
from app.tokens.dil.master_keys import MasterKeys
from app.tokens.dil.properties import Properties
from app.tokens.documents import (
    as_text,
    at_path,
    fold,
    is_scalar,
    map_strings,
    strings_in,
    text_member,
    walk,
)
from app.tokens.errors import BadConfiguration, as_config_error
from app.tokens.oauth.reply import TokenReply, secrets_in, values_named
from app.tokens.redaction import DISTINCTIVE_LENGTH
from app.tokens.store.derived import DerivedField, load_derived_fields
from app.tokens.store.layout import load_names

# DIL drops a record with a line break in any column, and `ENC(..)` cannot carry the others.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]+")


@dataclass(frozen=True, slots=True)
class RecordRules:
    table: str
    namespace: str
    columns: tuple[Column, ...] | None
    inferred_kinds: Mapping[str, str]
    derived: tuple[DerivedField, ...]
    encrypted_paths: tuple[str, ...]
    converter: Converter
    # A file that other users can read holds the refresh token only if the job names it and has a
    # key. Consumers may have that key too, since it also opens the access token.
    withholds_refresh_token: bool

    def likely_token_paths(self) -> list[str]:
        """Guess where a job that has no `access_token` evidently expects its token."""
        sources = [item.source for item in self.derived if item.column.name == "access_token"]
        return [
            path
            for path in (*sources, *self.encrypted_paths)
            if not fold(path).endswith(("refreshtoken", "idtoken"))
        ]

    def check_holds(self, token_paths: Iterable[str]) -> None:
        """Refuse a schema that would drop the token, before one is spent to find out."""
        if self.columns is None:
            return
        names = {fold(column.name) for column in self.columns}
        names.update(fold(step) for item in self.derived for step in item.source.split("."))
        if not any(fold(path.partition(".")[0]) in names for path in token_paths):
            raise BadConfiguration(
                "ms.output.schema: has no column for the access token; "
                "add access_token or set sluicegate.access.token.field"
            )

    def build(
        self,
        issued: TokenReply,
        master_keys: MasterKeys,
        parameters: Mapping[str, Any],
        refresh_token: str | None,
    ) -> tuple[avro.schema.Schema, dict[str, Any]]:
        record = self._with_refresh_token(issued.record, refresh_token)
        withheld = {*values_named([issued.document, record], "refresh_token"), refresh_token or ""}
        withheld -= {"", issued.token.secret}

        def is_withheld(text: str) -> bool:
            return self.withholds_refresh_token and any(
                token == text or (len(token) >= DISTINCTIVE_LENGTH and token in text)
                for token in withheld
            )

        record = map_strings(record, lambda text: "" if is_withheld(text) else text)
        encrypt = cache(lambda text: master_keys.encrypt(_CONTROLS.sub(" ", text)))
        derived_names = {item.column.name for item in self.derived}
        listed = [path for path in self.encrypted_paths if path not in derived_names]
        secrets = {*secrets_in([issued.document, record]), *master_keys.decrypted.values()}
        secrets.update(as_text(_listed_value(record, path)) for path in listed)
        secrets.add(refresh_token or "")
        always = set(secrets_in(record))

        def holds_secret(text: str) -> bool:
            distinctive = (secret for secret in secrets if len(secret) >= DISTINCTIVE_LENGTH)
            return bool(master_keys.keys) and (
                text in always or any(secret in text for secret in distinctive)
            )

        protected = map_strings(
            record, lambda text: encrypt(text) if holds_secret(text) else _CONTROLS.sub(" ", text)
        )
        for path in listed:
            parent, _, name = path.rpartition(".")
            holder = at_path(protected, parent) if parent else protected
            holder[name] = encrypt(as_text(at_path(record, path)))

        columns = self.columns or infer_columns([clean_keys_deeply(protected)], self.inferred_kinds)
        columns = tuple(column for column in columns if column.name not in derived_names)
        with as_config_error("ms.output.schema" if self.columns else "ms.data.default.type"):
            kept = {key: item for key, item in protected.items() if key not in derived_names}
            row: dict[str, Any] = self.converter.convert(kept, self._record_of(columns))

        for item in self.derived:
            name = item.column.name
            with as_config_error(f"ms.derived.fields: {name}"):
                source = item.source_text(issued, parameters)
                value = item.value("" if is_withheld(source) else source)
                secret = holds_secret(source) or (master_keys.keys and source in secrets)
                if secret or name in self.encrypted_paths:
                    if item.column.kind != "string":
                        raise ValueError("copies a secret, so its type must be string or regexp")
                    value = encrypt(as_text(value))
                elif isinstance(value, str):
                    value = _CONTROLS.sub(" ", value)
                row[name] = self.converter.convert(value, item.column, "its value")

        forms = [issued.token.secret, *([encrypt(issued.token.secret)] if master_keys.keys else [])]
        if not any(value in (form, form.encode()) for value in walk(row) for form in forms):
            raise BadConfiguration("ms.output.schema: no string column receives the access token")
        return self.schema(columns), row

    def schema(self, columns: tuple[Column, ...]) -> avro.schema.Schema:
        derived = {item.column.name: item.column for item in self.derived}
        own = (column for column in columns if column.name not in derived)
        with as_config_error("ms.output.schema"):
            return avro_schema(self._record_of((*own, *derived.values())), self.namespace)

    def _record_of(self, columns: tuple[Column, ...]) -> Column:
        return Column(self.table, "record", type_name=self.table, members=columns)

    def _with_refresh_token(self, record: dict[str, Any], token: str | None) -> dict[str, Any]:
        """Give the record the grant's current token, which the reply may lack or predate."""
        if not token:
            return record
        if own := text_member(record, "refresh_token"):
            return dict(map_strings(record, lambda text: token if text == own else text))
        expected = [*(column.name for column in self.columns or ()), *self.encrypted_paths]
        return record | {name: token for name in expected if fold(name) == "refreshtoken"}


def _listed_value(record: dict[str, Any], path: str) -> Any:
    value: Any = record
    for step in path.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    if not is_scalar(value):
        raise BadConfiguration(f"ms.encryption.fields: {path} matches no text in the reply")
    return value


def load_record_rules(
    properties: Properties, master_keys: MasterKeys, parameters: Mapping[str, Any], file_mode: int
) -> RecordRules:
    namespace, table = load_names(properties)
    table = avro_name(table)
    if table in avro.constants.VALID_TYPES:
        table = f"_{table}"
    definitions = properties.json("ms.output.schema", list[Any], "[]")
    with as_config_error("ms.output.schema"):
        columns = parse_columns(definitions) or None
    overrides = properties.json("ms.data.default.type", dict[str, str], "{}")
    with as_config_error("ms.data.default.type"):
        kinds = {avro_name(name): scalar_kind(kind) for name, kind in overrides.items()}
    derived = load_derived_fields(properties, parameters)
    encrypted_paths = tuple(properties.json("ms.encryption.fields", list[str], "[]"))
    named = [*encrypted_paths, *(each.source for each in derived), *strings_in(definitions)]
    is_wanted = master_keys.keys and any(fold(name).endswith("refreshtoken") for name in named)
    rules = RecordRules(
        table,
        namespace,
        columns,
        kinds,
        derived,
        encrypted_paths,
        _converter(properties),
        withholds_refresh_token=bool(file_mode & 0o044) and not is_wanted,
    )
    # Building the schema checks it.
    if columns or rules.derived:
        rules.schema(columns or ())
    if properties.text("ms.schema.cleansing"):
        properties.warnings.append(
            "ms.schema.cleansing: is ignored; each character that Avro forbids in a name becomes _"
        )
    for path in rules.encrypted_paths:
        with as_config_error("ms.encryption.fields"):
            if not master_keys.keys:
                raise ValueError("encrypting needs encrypt.key.loc")
            if columns:
                _check_encryptable(path, (*(item.column for item in rules.derived), *columns))
    return rules


def _check_encryptable(path: str, columns: tuple[Column, ...]) -> None:
    for step in path.split("."):
        column = next((column for column in columns if column.name == avro_name(step)), None)
        if column is None:
            raise ValueError(f"{path} is not in ms.output.schema")
        if column.nullable:
            raise ValueError(f"{path} must not be nullable in ms.output.schema")
        kind, columns = column.kind, column.members if column.kind == "record" else ()
    if kind != "string":
        raise ValueError(f"{path} must be a string in ms.output.schema")


def _converter(properties: Properties) -> Converter:
    with as_config_error("converter.avro.date.timezone"):
        zone = time_zone(properties.text("converter.avro.date.timezone", "UTC"))
    formats = {}
    for kind in DATE_KINDS:
        key = f"converter.avro.{kind}.format"
        default = "HH:mm:ss" if kind == "time" else "yyyy-MM-dd HH:mm:ss"
        with as_config_error(key):
            formats[kind] = date_format(properties.text(key, default), zone)
    return Converter(formats, properties.flag("ms.enable.schema.based.filtering", True))
