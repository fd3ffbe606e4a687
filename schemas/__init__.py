"""Sluicegate's own Avro schemas, as `.avsc` files beside this one."""

from importlib.resources import files


def read(name: str) -> str:
    """The text of `<name>.avsc`."""
    return files(__name__).joinpath(f"{name}.avsc").read_text(encoding="utf-8")
