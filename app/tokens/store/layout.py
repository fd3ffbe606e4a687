"""Where a job's files go, and who may read them."""

import grp
import hashlib
import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import avro.codecs

from app.tokens.dil.columns import AVRO_NAME
from app.tokens.dil.properties import Properties
from app.tokens.errors import BadConfiguration
from app.tokens.files import Access, decode_path, encode_path

_PLAIN_NAME = re.compile(r"\w[\w .+=@-]{0,199}")
_PLAIN_NAME_RULE = "must be a plain file name, of letters, digits, spaces and _ . + = @ -"


@dataclass(frozen=True)
class Layout:
    root: Path
    # The published directory. Consumers open every file under it, so it holds nothing else.
    leaf: Path
    file_name: str
    codec: str
    file_access: Access
    leaf_access: Access
    parent_access: Access
    state_directory: Path

    @cached_property
    def store_id(self) -> str:
        """This is the same for all jobs that publish to the leaf, wherever it is mounted."""
        return _path_digest(self._relative_leaf)

    @property
    def state_id(self) -> str:
        """This tells apart the state directories with which one leaf might be used."""
        return _path_digest(os.path.relpath(self.state_directory, self.leaf))

    @cached_property
    def store_name(self) -> str:
        """The leaf as the state refers to it. `of_store` is the inverse."""
        return encode_path(self._relative_leaf)

    def of_store(self, store_name: str) -> "Layout":
        """The layout of another store that has the same state directory."""
        leaf = os.path.normpath(self.state_directory / decode_path(store_name))
        return replace(self, leaf=Path(leaf))

    @cached_property
    def stores(self) -> Path:
        return self.state_directory / "stores"

    @cached_property
    def grants(self) -> Path:
        return self.state_directory / "grants"

    @property
    def providers(self) -> Path:
        return self.state_directory / "providers"

    @cached_property
    def _relative_leaf(self) -> str:
        return os.path.relpath(self.leaf, self.state_directory)


def _path_digest(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:32]


def load_names(properties: Properties) -> tuple[str, str]:
    """Return the namespace and the table. Both are safe to use in a path."""
    table = properties.required("extract.table.name")
    if not _PLAIN_NAME.fullmatch(table):
        raise BadConfiguration(f"extract.table.name: {_PLAIN_NAME_RULE}")
    namespace = properties.text("extract.namespace")
    if namespace and not all(map(AVRO_NAME.fullmatch, namespace.split("."))):
        raise BadConfiguration("extract.namespace: must be an Avro name, of letters, digits and _")
    return namespace, table


def load_layout(properties: Properties) -> Layout:
    namespace, table = load_names(properties)
    for key in ("fs.uri", "writer.fs.uri", "data.publisher.fs.uri"):
        properties.require_local(key)
    key = "data.publisher.final.dir"
    root = _real(properties.local_path(key, properties.required(key)))
    leaf = root
    if properties.flag("data.publisher.appendExtractToFinalDir", True):
        leaf = _real(root / _relative_path(properties, namespace, table))
    if not properties.flag("data.publisher.replace.final.dir", False):
        properties.warnings.append(
            "data.publisher.replace.final.dir: is not true, but the stored token is replaced "
            "anyway, because consumers need exactly one record"
        )
    # The state is beside the root and not under it, because a consumer may be pointed at the root.
    state = _real(properties.path("sluicegate.state.dir") or Path(f"{root}.state"))
    reserved = tuple(f"{state}/{name}/" for name in ("stores", "grants", "providers"))
    if f"{state}/".startswith(os.path.join(leaf, "")) or f"{leaf}/".startswith(reserved):
        raise BadConfiguration(f"sluicegate.state.dir: must be apart from the published {leaf}")

    file_name = properties.text("writer.file.name")
    if file_name and not _PLAIN_NAME.fullmatch(file_name):
        raise BadConfiguration(f"writer.file.name: {_PLAIN_NAME_RULE}")
    file_group = _group(properties, "writer.group.name")
    directory_group = _group(
        properties, "data.publisher.output.dir.group", "data.publisher.final.dir.group"
    )
    return Layout(
        root,
        leaf,
        file_name,
        properties.choice("writer.codec.type", avro.codecs.KNOWN_CODECS, "deflate"),
        Access(_mode(properties, "writer.file.permissions", "600", 0o400), file_group),
        Access(_mode(properties, "writer.dir.permissions", "700", 0o700), directory_group),
        Access(_mode(properties, "data.publisher.permissions", "700", 0o700), directory_group),
        state,
    )


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _relative_path(properties: Properties, namespace: str, table: str) -> Path:
    if given := properties.text("writer.file.path"):
        if ".." in Path(given).parts or not given.isprintable():
            raise BadConfiguration("writer.file.path: must stay under data.publisher.final.dir")
        return Path(given.lstrip("/"))
    key = "writer.file.pathType"
    if not properties.text(key):
        key = "writer.file.path.type"
    path_type = properties.choice(key, ("namespace_table", "tablename", "default"), "default")
    if path_type == "default":
        properties.warnings.append(
            "writer.file.pathType: default is taken as namespace_table, "
            "because a new directory for each run would give consumers several records"
        )
    return Path(table) if path_type == "tablename" else Path(*namespace.split("."), table)


def _mode(properties: Properties, key: str, default: str, needed_by_owner: int) -> int:
    text = properties.text(key, default)
    if not re.fullmatch("[0-7]{3,4}", text):
        raise BadConfiguration(f"{key}: must be an octal mode such as {default}")
    mode = int(text, 8)
    if mode & needed_by_owner != needed_by_owner:
        raise BadConfiguration(f"{key}: must give the owner at least {needed_by_owner:o}")
    return mode


def _group(properties: Properties, *keys: str) -> int | None:
    key = next((key for key in keys if properties.text(key)), None)
    if key is None:
        return None
    name = properties.text(key)
    try:
        group_id = int(name) if re.fullmatch("[0-9]{1,9}", name) else grp.getgrnam(name).gr_gid
    except (KeyError, ValueError):
        raise BadConfiguration(f"{key}: there is no group {name}") from None
    if os.geteuid() != 0 and group_id not in (os.getegid(), *os.getgroups()):
        raise BadConfiguration(f"{key}: this user is not a member of the group {name}")
    return group_id
