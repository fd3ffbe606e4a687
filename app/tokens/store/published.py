"""The published directory: absent, or holding one Avro file with one record, at every instant."""

import errno
import hashlib
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import avro.datafile
import avro.io
import avro.schema

from app.tokens.errors import BadConfiguration, TryLater
from app.tokens.files import (
    PRIVATE_DIRECTORY,
    make_directories,
    rename_durably,
    sync_directory,
    write_durably,
)
from app.tokens.store.layout import Layout

DEFAULT_FILE_NAME = "token.avro"
_GRANT_METADATA = "sluicegate.grant"
_STATE_METADATA = "sluicegate.state"
_DIL_RUN_DIRECTORY = re.compile("[0-9]{14}_(full|append)")
_HADOOP_CHECKSUM = re.compile(r"\..+\.crc")


@dataclass(frozen=True, slots=True)
class Provenance:
    """Kept in the Avro header, where consumers do not look. Empty in a file that DIL wrote."""

    grant_id: str
    # Set once the grant's token lives in a state directory, and different for each of those.
    state_id: str


@dataclass(frozen=True, slots=True)
class StoredRecord:
    row: dict[str, Any] = field(repr=False)
    provenance: Provenance


def read_record(directory: Path) -> StoredRecord:
    """Read a store as DIL's consumers do. Raises ValueError unless it holds one record."""
    records = [
        record
        for path in directory.rglob("*")
        if path.is_file() and not _HADOOP_CHECKSUM.fullmatch(path.name)
        for record in _first_records(path)
    ]
    if len(records) != 1:
        raise ValueError(f"{directory} does not hold exactly one record")
    return records[0]


def _first_records(path: Path) -> list[StoredRecord]:
    try:
        with path.open("rb") as file:
            reader = avro.datafile.DataFileReader(file, avro.io.DatumReader())
            marks = (reader.get_meta(key) or b"" for key in (_GRANT_METADATA, _STATE_METADATA))
            provenance = Provenance(*(mark.decode() for mark in marks))
            rows: list[Any] = list(islice(reader, 2))
            return [StoredRecord(dict(row), provenance) for row in rows]
    # On a damaged file avro raises many kinds of exception, some quoting its content.
    except Exception:
        raise ValueError(f"{path} cannot be read as Avro") from None


@contextmanager
def store_faults() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        passing = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENFILE)
        raise (TryLater if passing else BadConfiguration)(
            "data.publisher.final.dir or sluicegate.state.dir: "
            f"cannot use {error.filename or 'the store'}: {error.strerror}"
        ) from None


def prepare_directories(layout: Layout) -> None:
    for directory in (layout.stores, layout.grants):
        # Files left by `sudo flask token-get` would lock the service out of its own grant.
        if directory.exists() and directory.stat().st_uid != os.geteuid():
            raise BadConfiguration(
                f"sluicegate.state.dir: {directory} belongs to another user; run as that user"
            )
    make_directories(layout.leaf.parent, layout.parent_access)
    for directory in (layout.stores, layout.grants):
        make_directories(directory, PRIVATE_DIRECTORY)
        PRIVATE_DIRECTORY.apply(directory)


class Store:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._staging = layout.stores / f"{layout.store_id}.staging"
        self._staged = layout.stores / f"{layout.store_id}.staged"

    def digest(self) -> str | None:
        """Identifies what is published. None unless that is one file, with the right access."""
        files, checksums, strangers = self._contents()
        if len(files) != 1 or checksums or strangers:
            return None
        for path, access in (
            (files[0], self._layout.file_access),
            (self._layout.leaf, self._layout.leaf_access),
        ):
            if not access.holds_for(path):
                return None
        return hashlib.sha256(files[0].read_bytes()).hexdigest()

    def check(self) -> None:
        """Try what publishing needs, short of changing what consumers see."""
        layout = self._layout
        if strangers := self._contents()[2]:
            raise BadConfiguration(
                f"data.publisher.final.dir: consumers would fail on {strangers[0]}; "
                f"{layout.leaf} must hold nothing but the token's file"
            )
        destination = layout.leaf if layout.leaf.exists() else layout.leaf.parent
        if not os.access(destination, os.R_OK | os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(destination))
        self._stage(b"")
        self._staged.unlink()
        make_directories(self._staging, layout.leaf_access)
        self._staging.rmdir()
        if not _same_mount(self._staged, destination):
            raise BadConfiguration(
                f"sluicegate.state.dir: {layout.state_directory} must be on the same mount as "
                f"{layout.leaf}, so that the token can be replaced in one step"
            )
        if destination == layout.leaf:
            layout.leaf_access.apply(layout.leaf)

    def publish(
        self, schema: avro.schema.Schema, row: dict[str, Any], provenance: Provenance
    ) -> str:
        """Returns the digest of the new file."""
        layout = self._layout
        buffer = io.BytesIO()
        writer = avro.datafile.DataFileWriter(buffer, avro.io.DatumWriter(), schema, layout.codec)
        writer.set_meta(_GRANT_METADATA, provenance.grant_id.encode())
        writer.set_meta(_STATE_METADATA, provenance.state_id.encode())
        writer.append(row)
        writer.flush()
        self._stage(buffer.getvalue())
        if layout.leaf.exists():
            self._replace_file()
        else:
            # The directory arrives with its file: DIL takes an empty one for "no token needed".
            make_directories(self._staging, layout.leaf_access)
            rename_durably(self._staged, self._staging / (layout.file_name or DEFAULT_FILE_NAME))
            rename_durably(self._staging, layout.leaf)
        return hashlib.sha256(buffer.getvalue()).hexdigest()

    def _stage(self, content: bytes) -> None:
        # A run that was killed may have left either behind.
        self._staged.unlink(missing_ok=True)
        if self._staging.exists():
            for path in self._staging.iterdir():
                path.unlink()
            self._staging.rmdir()
        write_durably(self._staged, content, self._layout.file_access)

    def _replace_file(self) -> None:
        leaf = self._layout.leaf
        files, checksums, _ = self._contents()
        files.sort(key=lambda path: path.stat().st_mtime)
        for path in (*checksums, *files[:-1]):
            path.unlink()
        present = files[-1] if files else leaf / DEFAULT_FILE_NAME
        wanted = leaf / (self._layout.file_name or present.name)
        # Replacing and then renaming never shows two files, nor none.
        rename_durably(self._staged, present if files else wanted)
        if files and present != wanted:
            rename_durably(present, wanted)
        for directory in leaf.iterdir():
            if _DIL_RUN_DIRECTORY.fullmatch(directory.name):
                with suppress(OSError):
                    directory.rmdir()
        sync_directory(leaf)

    def _contents(self) -> tuple[list[Path], list[Path], list[Path]]:
        """The token files, Hadoop's checksums of them, and what is not ours to remove."""
        files: list[Path] = []
        checksums: list[Path] = []
        strangers: list[Path] = []
        directories = [self._layout.leaf] if self._layout.leaf.exists() else []
        while directories:
            for path in sorted(directories.pop().iterdir()):
                is_token = path.suffix == ".avro" or path.name == self._layout.file_name
                if path.is_symlink():
                    strangers.append(path)
                elif path.is_dir() and _DIL_RUN_DIRECTORY.fullmatch(path.name):
                    directories.append(path)
                elif path.is_file() and _HADOOP_CHECKSUM.fullmatch(path.name):
                    checksums.append(path)
                else:
                    (files if is_token and path.is_file() else strangers).append(path)
        return files, checksums, strangers


def _same_mount(absent_file: Path, directory: Path) -> bool:
    # Two bind mounts share a device number, but Linux compares the mounts of a rename before
    # it looks for the file.
    try:
        os.rename(absent_file, directory / absent_file.name)
    except OSError as error:
        if error.errno == errno.EXDEV:
            return False
    return absent_file.parent.stat().st_dev == directory.stat().st_dev
