"""Moves jobs, their state and their stores to a new master key.

The old key is first copied to `<key file>.1`, where it still decrypts, and only then replaced.
Every later step replaces one file at a time, so all jobs work at every instant. A run that finds
`<key file>.1` makes no new key and finishes the move, which is how an interrupted one resumes.
"""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from app.tokens.dil.jobfile import find_defaults, find_job_files
from app.tokens.dil.master_keys import (
    KeyFile,
    MasterKeys,
    new_key_file_content,
    older_key_path,
    read_key_file,
)
from app.tokens.documents import map_strings, strings_in
from app.tokens.errors import (
    BadConfiguration,
    TokenError,
    as_config_error,
    as_storage_error,
    as_token_error,
    attributed_to,
)
from app.tokens.files import create_file, decode_path, locked, locked_directory, replace_file
from app.tokens.grants.ownership import job_name
from app.tokens.grants.state import JobState, locked_state, read_state
from app.tokens.job import Job, load_job, load_jobs
from app.tokens.store.grant import Grant
from app.tokens.store.history import History
from app.tokens.store.layout import Layout
from app.tokens.store.published import UnreadableRecord, prepare_directories, read_newest_record
from app.tokens.store.statefile import StateFile, StateKeys, UnreadableState

# In a job file, the base64 may hold escaped characters, and may be continued on another line.
_ENCRYPTED = re.compile(rb"ENC\(([A-Za-z0-9+/=\\\s]++)\)")


@dataclass(slots=True)
class KeyMove:
    """The progress of one key file."""

    key_file: KeyFile
    job_files: list[Path] = field(default_factory=list)
    is_new: bool = False
    moved: int = 0
    # The old key can go only if this stays empty.
    failures: list[TokenError] = field(default_factory=list)

    @property
    def old_key_path(self) -> Path:
        return older_key_path(self.key_file.path)


def rekey(job_files: list[Path]) -> list[KeyMove]:
    """Raises TokenError, with nothing changed, if any job cannot be read."""
    moves: dict[Path, KeyMove] = {}
    for path, job in load_jobs(job_files):
        if isinstance(job, TokenError):
            raise job
        with attributed_to(path), as_storage_error():
            key_file = _check(job)
        location = Path(os.path.abspath(key_file.path))
        moves.setdefault(location, KeyMove(key_file)).job_files.append(path)
    _make_new_keys(list(moves.values()))
    for move in moves.values():
        _move_jobs(move)
    return list(moves.values())


def _check(job: Job) -> KeyFile:
    if job.master_keys.file is None:
        raise BadConfiguration("encrypt.key.loc: is not set; make a first key with token-keygen")
    if job.master_keys.max_keys < 2:
        raise BadConfiguration("num.encrypt.keys: must be at least 2 while the key is changed")
    prepare_directories(job.layout)
    return job.master_keys.file


def _make_new_keys(moves: list[KeyMove]) -> None:
    with (
        as_storage_error("encrypt.key.loc"),
        as_config_error("encrypt.key.loc"),
        ExitStack() as held,
    ):
        # Two runs at once would each install a key, and the first would then be lost.
        for directory in sorted(
            {Path(os.path.realpath(move.key_file.path)).parent for move in moves}
        ):
            held.enter_context(locked_directory(directory))
        # Several locations may link to one file, so each gets its copy before any is replaced.
        for move in moves:
            path = move.key_file.path
            if not os.path.lexists(move.old_key_path):
                create_file(move.old_key_path, path.read_bytes(), like=path)
            move.is_new = read_key_file(move.old_key_path).key == read_key_file(path).key
        for path in {Path(os.path.realpath(move.key_file.path)) for move in moves if move.is_new}:
            replace_file(path, new_key_file_content())


def _move_jobs(move: KeyMove) -> None:
    directories: dict[Path, tuple[Layout, StateKeys, int]] = {}
    defaults_in = cache(find_defaults)
    for path, job in load_jobs(move.job_files):
        try:
            if isinstance(job, TokenError):
                raise job
            job.master_keys.refuse_guessable()
            with locked_state(job) as state:
                state.repair()
                _move_published(state)
            directories[job.layout.state_directory] = job.layout, state.keys, job.lock_timeout_s
            _move_job_files(job)
            _check_all_moved(load_job(path, defaults_in))
            move.moved += 1
        except Exception as error:
            move.failures.append(as_token_error(error, path))

    given = {job_name(path) for path in move.job_files}
    others = {job_name(path) for path in find_job_files({path.parent for path in move.job_files})}
    with as_storage_error():
        for layout, keys, timeout_s in directories.values():
            others.update(_move_other_state(layout, keys, timeout_s, given))
    for path, job in load_jobs([decode_path(name) for name in sorted(others - given)]):
        if isinstance(job, Job) and _still_needs_old_key(job, move):
            failure = BadConfiguration("uses the same key; run token-rekey on it too")
            move.failures.append(as_token_error(failure, path))


def _move_published(state: JobState) -> None:
    """Encrypt the record anew as it stands, so that even an expired or refused token moves."""
    record = None
    with suppress(UnreadableRecord):
        record = read_newest_record(state.job.layout.leaf)
    if record is None:
        return
    row = map_strings(record.row, state.job.master_keys.encrypted_anew)
    if row == record.row:
        return
    state.store.check()
    was_intact, published = state.is_published_intact, state.history.published
    file_digest = state.store.publish(record.schema, row, record.provenance)
    if published and was_intact:
        state.history.published = replace(published, file_digest=file_digest)
        state.save_history()


def _move_job_files(job: Job) -> None:
    master_keys = job.master_keys

    def moved(match: re.Match[bytes]) -> bytes:
        value = re.sub(rb"[\\\s]", b"", match[0]).decode()
        new_value = master_keys.encrypted_anew(value)
        return match[0] if new_value == value else new_value.encode()

    for path in map(Path, job.files):
        content = path.read_bytes()
        if (new_content := _ENCRYPTED.sub(moved, content)) != content:
            # A file that we may not write is reported afterwards, with the values to put in it.
            with suppress(OSError):
                replace_file(path, new_content)


def _check_all_moved(job: Job) -> None:
    if left := list(_values_under_old_key(job.master_keys)):
        raise BadConfiguration(f"cannot change every value, so do it yourself: {'; '.join(left)}")


def _values_under_old_key(master_keys: MasterKeys) -> Iterator[str]:
    for value in master_keys.decrypted:
        if (new_value := master_keys.encrypted_anew(value)) != value:
            names = [name for name, text in os.environ.items() if value in text]
            place = (
                f"in the environment variable {names[0]}" if names else f"that starts {value[:12]}"
            )
            yield f"the one {place} becomes {new_value}"


def _move_other_state(
    layout: Layout, keys: StateKeys, timeout_s: int, given: set[str]
) -> Iterator[str]:
    """Move the state that no job uses, and yield the jobs, not given, that use the rest."""
    files: list[StateFile[Any]] = [
        *(StateFile(path, History, keys) for path in layout.stores.glob("[!.]*.json")),
        *(StateFile(path, Grant, keys) for path in layout.grants.glob("[!.]*.json")),
    ]
    for file in files:
        with locked(file.lock_path, timeout_s), suppress(UnreadableState):
            file.recover()
            value = file.load()
            if value is None or not file.needs_resealing or file.is_in_clear:
                continue
            names = [value.owner] if isinstance(value, History) else value.jobs.values()
            users = [name for name in names if name and os.path.exists(decode_path(name))]
            if others := set(users) - given:
                yield from others
            else:
                file.save(value)


def _still_needs_old_key(job: Job, move: KeyMove) -> bool:
    key_file, master_keys = job.master_keys.file, job.master_keys
    if key_file is None or not os.path.samefile(key_file.path, move.key_file.path):
        return False
    try:
        with as_storage_error():
            state = read_state(job)
            record = read_newest_record(job.layout.leaf)
    except (TokenError, UnreadableRecord):
        return True
    values = [*master_keys.decrypted, *strings_in(record.row if record else {})]
    return (
        state.history_file.needs_resealing
        or state.grant_file.needs_resealing
        or any(master_keys.encrypted_anew(value) != value for value in values)
    )
