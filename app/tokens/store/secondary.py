"""`ms.secondary.input`: parameters that a job takes from a token store, perhaps its own."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from app.tokens.dil.master_keys import MasterKeys
from app.tokens.dil.properties import Properties
from app.tokens.documents import as_text, is_scalar
from app.tokens.errors import BadConfiguration, as_config_error
from app.tokens.store.published import read_record

_KEY = "ms.secondary.input"


class InputMissing(BadConfiguration):
    """The store that a job reads has no record, though another job may be about to publish one."""


class _Input(msgspec.Struct):
    path: str
    fields: list[str]
    category: str = ""
    filters: dict[str, Any] = {}


@dataclass(frozen=True, slots=True)
class SecondaryInput:
    parameters: dict[str, str] = field(repr=False)
    # This is how a DIL job follows rotation. That token is read later, under the lock.
    reads_own_refresh_token: bool
    reads_other_stores: bool


def load_secondary_input(
    properties: Properties, master_keys: MasterKeys, leaf: Path
) -> SecondaryInput:
    parameters = {}
    reads_own = False
    for source in properties.json(_KEY, list[_Input], "[]"):
        directory = Path(os.path.realpath(properties.local_path(_KEY, source.path)))
        with as_config_error(_KEY):
            if source.category.lower() != "authentication" or source.filters:
                raise ValueError("only the category authentication, without filters, is supported")
            names = source.fields
            if leaf.is_relative_to(directory) and "refresh_token" in names:
                reads_own = True
                names = [name for name in names if name != "refresh_token"]
            try:
                row = read_record(directory).row if names else {}
            except (ValueError, OSError) as error:
                raise InputMissing(f"{_KEY}: {error}") from None
            for name in names:
                if not is_scalar(row.get(name)):
                    raise ValueError(f"the record in {directory} has no {name}")
                parameters[name] = master_keys.decrypt(as_text(row[name]))
    return SecondaryInput(parameters, reads_own, bool(parameters))
