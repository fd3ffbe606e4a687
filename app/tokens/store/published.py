"""The published directory: absent, or holding one Avro file with one record, at every instant."""

import errno
import hashlib
import io
import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import avro.datafile
import avro.io
import avro.schema
import msgspec

from app.tokens.errors import BadConfiguration
from app.tokens.files import (
    PRIVATE_DIRECTORY,
    make_directories,
    rename_durably,
    sync_directory,
    write_durably,
)
from app.tokens.oauth.issuer import Issuer
from app.tokens.store.layout import Layout

DEFAULT_FILE_NAME = "token.avro"
_GRANT_METADATA = "sluicegate.grant"
_STATE_METADATA = "sluicegate.state"
_DETAILS_METADATA = "sluicegate.details"
_DIL_RUN_DIRECTORY = re.compile("[0-9]{14}_(full|append)")
_HADOOP_CHECKSUM = re.compile(r"\..+\.crc")


class Details(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the header says about the token. Version 0.1 and DIL write none of this."""

    # These three repeat the grant's state at the time of publishing, with the token as a digest.
    serial: int = 0
    refresh_token_digest: str = ""
    code_digest: str = ""
    # These are the other stores that the same grant feeds.
    other_stores: tuple[str, ...] = ()
    expires_at_epoch_s: float | None = None
    refused: bool = False
    # These are the digests of tokens taken from DIL's files, in case one of those comes back.
    adopted: tuple[str, ...] = ()
    issuer: Issuer | None = None


class Provenance(msgspec.Struct, frozen=True):
    """This is kept in the Avro header, which DIL ignores. It is empty in a file that DIL wrote."""

    grant_id: str = ""
    # This is set once the grant's token lives in a state directory, and names that directory.
    state_id: str = ""
    details: Details = Details()


@dataclass(frozen=True, slots=True)
class PublishedRecord:
    schema: avro.schema.Schema = field(repr=False)
    row: dict[str, Any] = field(repr=False)
    provenance: Provenance
    path: Path
    modified_at_epoch_s: float


class UnreadableRecord(ValueError):
    """A file in the store is damaged, or uses a codec that we lack."""

    def __init__(self, path: Path, content: bytes) -> None:
        super().__init__(f"{path} cannot be read as Avro")
        self.is_from_dil = b"avro.codec" in content and _GRANT_METADATA.encode() not in content


def read_record(directory: Path) -> PublishedRecord:
    """Read a store as DIL's consumers do. Raises ValueError unless it holds one record."""
    records = [record for path in _files_under(directory) for record in _first_records(path)]
    if len(records) != 1:
        raise ValueError(f"{directory} does not hold exactly one record")
    return records[0]


def read_newest_record(leaf: Path) -> PublishedRecord | None:
    """DIL may have left one file for each run. Raises UnreadableRecord."""
    for path in sorted(_files_under(leaf), key=lambda path: path.stat().st_mtime, reverse=True):
        if records := _first_records(path):
            return records[0]
    return None


def _files_under(directory: Path) -> list[Path]:
    return [
        path
        for path in directory.rglob("*")
        if path.is_file() and not _HADOOP_CHECKSUM.fullmatch(path.name)
    ]


def _first_records(path: Path) -> list[PublishedRecord]:
    content, modified_at = path.read_bytes(), path.stat().st_mtime
    try:
        reader = avro.datafile.DataFileReader(io.BytesIO(content), avro.io.DatumReader())
        provenance = Provenance(
            (reader.get_meta(_GRANT_METADATA) or b"").decode(),
            (reader.get_meta(_STATE_METADATA) or b"").decode(),
            msgspec.json.decode(reader.get_meta(_DETAILS_METADATA) or b"{}", type=Details),
        )
        # The id becomes a file name in the state directory.
        if not re.fullmatch("([0-9a-f]{32})?", provenance.grant_id):
            raise ValueError
        schema = avro.schema.parse(reader.schema)
        rows: list[Any] = list(islice(reader, 2))
        return [PublishedRecord(schema, dict(row), provenance, path, modified_at) for row in rows]
    # On a damaged file avro raises many kinds of exception, and some quote its content.
    except Exception:
        raise UnreadableRecord(path, content) from None


def prepare_directories(layout: Layout) -> None:
    to_mend = []
    for directory in (layout.stores, layout.grants):
        status = directory.stat() if os.path.exists(directory) else None
        # Files left by `sudo flask token-get` would lock the service out of its own grant.
        if status and status.st_uid != os.geteuid():
            raise BadConfiguration(
                f"sluicegate.state.dir: {directory} belongs to another user; run as that user"
            )
        if not status or status.st_mode != stat.S_IFDIR | PRIVATE_DIRECTORY.mode:
            to_mend.append(directory)
    make_directories(layout.leaf.parent, layout.parent_access)
    for directory in to_mend:
        make_directories(directory, PRIVATE_DIRECTORY)
        PRIVATE_DIRECTORY.apply(directory)


class PublishedStore:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    @property
    def _staging(self) -> Path:
        return self._layout.stores / f"{self._layout.store_id}.staging"

    @property
    def _staged(self) -> Path:
        return self._layout.stores / f"{self._layout.store_id}.staged"

    def digest(self) -> str | None:
        """Identify what is published. Return None unless it is one file with the right access."""
        files, checksums, other_files = self._contents()
        if len(files) != 1 or checksums or other_files:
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
        if other_files := self._contents()[2]:
            raise BadConfiguration(
                f"data.publisher.final.dir: consumers would fail on {other_files[0]}; "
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
        for directory in layout.leaf.parents:
            if directory.is_relative_to(layout.root):
                layout.parent_access.admit_group(directory)

    def publish(
        self, schema: avro.schema.Schema, row: dict[str, Any], provenance: Provenance
    ) -> str:
        """Replace the record in one step, and return the digest of the new file."""
        layout = self._layout
        buffer = io.BytesIO()
        writer = avro.datafile.DataFileWriter(buffer, avro.io.DatumWriter(), schema, layout.codec)
        writer.set_meta(_GRANT_METADATA, provenance.grant_id.encode())
        writer.set_meta(_STATE_METADATA, provenance.state_id.encode())
        writer.set_meta(_DETAILS_METADATA, msgspec.json.encode(provenance.details))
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

    def erase(self) -> None:
        """Remove the token's files, and the directory unless it holds something else."""
        files, checksums, _ = self._contents()
        for path in (*checksums, *files):
            path.unlink()
        leaf = self._layout.leaf
        runs = [path for path in leaf.glob("*") if _DIL_RUN_DIRECTORY.fullmatch(path.name)]
        for directory in (*runs, leaf):
            with suppress(OSError):
                directory.rmdir()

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
        """List the token files, Hadoop's checksums of them, and what is not ours to remove."""
        files: list[Path] = []
        checksums: list[Path] = []
        other_files: list[Path] = []
        directories = [self._layout.leaf] if self._layout.leaf.exists() else []
        while directories:
            with os.scandir(directories.pop()) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
            for entry in entries:
                path = Path(entry.path)
                is_token = path.suffix == ".avro" or entry.name == self._layout.file_name
                if entry.is_symlink():
                    other_files.append(path)
                elif entry.is_dir() and _DIL_RUN_DIRECTORY.fullmatch(entry.name):
                    directories.append(path)
                elif entry.is_file() and _HADOOP_CHECKSUM.fullmatch(entry.name):
                    checksums.append(path)
                else:
                    (files if is_token and entry.is_file() else other_files).append(path)
        return files, checksums, other_files


def _same_mount(absent_file: Path, directory: Path) -> bool:
    # Two bind mounts share a device number, but Linux compares the mounts of a rename before
    # it looks for the file.
    try:
        os.rename(absent_file, directory / absent_file.name)
    except OSError as error:
        if error.errno == errno.EXDEV:
            return False
    return absent_file.parent.stat().st_dev == directory.stat().st_dev
