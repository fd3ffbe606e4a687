"""Finds the other stores of a grant when no file of the job's own still lists them."""

import os
import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from app.tokens.errors import BadConfiguration
from app.tokens.store.grant import Grant
from app.tokens.store.history import History
from app.tokens.store.layout import Layout
from app.tokens.store.statefile import StateFile, StateKeys, UnreadableState

# An Avro header is not compressed, and "@" is how it writes a length of 32. Searching for the
# entry is many times faster than opening thousands of files as Avro.
_GRANT_IN_HEADER = re.compile(rb"sluicegate\.grant@([0-9a-f]{32})")
_MAX_HEADER_BYTES = 64 * 1024
# Version 0.1 gave each job its own salt, and each salt costs a slow key derivation.
_MAX_SALTS = 8


class StoreIndex:
    """Looks through a state directory, and the stores beside a job's, once for each run."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stores: dict[tuple[Path, Path, StateKeys], dict[str, set[str]]] = {}

    def stores_of(self, grant_id: str, layout: Layout, keys: StateKeys) -> set[str]:
        place = layout.state_directory, layout.leaf.parent, keys
        with self._lock:
            if place not in self._stores:
                found = defaultdict(set)
                for each_id, name in (*_in_histories(layout, keys), *_in_headers(layout)):
                    found[each_id].add(name)
                self._stores[place] = found
        return self._stores[place].get(grant_id, set())


def _in_histories(layout: Layout, keys: StateKeys) -> Iterator[tuple[str, str]]:
    for history, grant in grants_in_histories(layout, keys):
        yield from ((history.grant_id, name) for name in grant.jobs)


def grants_in_histories(layout: Layout, keys: StateKeys) -> Iterator[tuple[History, Grant]]:
    """Yield each history of the state directory that we can read, with its copy of its grant."""
    salts = {keys.salt}
    for path in layout.stores.glob("[!.]*.json"):
        file = StateFile(path, History, keys)
        with suppress(UnreadableState, BadConfiguration, FileNotFoundError):
            salt = file.salt_on_disk()
            if len(salts) < _MAX_SALTS:
                salts.add(salt)
            if salt in salts and (history := file.load()) and history.grant:
                yield history, history.grant


def _in_headers(layout: Layout) -> Iterator[tuple[str, str]]:
    for leaf in layout.leaf.parent.iterdir():
        # Other users' directories and other data may be here too.
        with suppress(OSError), os.scandir(leaf) as entries:
            first = next(entries, None)
            if first and first.is_file() and next(entries, None) is None:
                with open(first, "rb") as file:
                    match = _GRANT_IN_HEADER.search(file.read(_MAX_HEADER_BYTES))
                if match:
                    yield match[1].decode(), replace(layout, leaf=leaf).store_name
