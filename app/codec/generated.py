"""Generated Python, kept readable in tracebacks. Schema text enters only through `bind`."""

import itertools
import linecache
import re
import weakref
from typing import Any

_serial = itertools.count()


class Source:
    """The text of a generated module. `title` names it in tracebacks."""

    def __init__(self, title: str, **namespace: object) -> None:
        safe_title = re.sub(r"[^\w. -]", "_", title[:200])
        self._filename = f"<avro {safe_title} {next(_serial)}>"
        self._namespace = namespace
        self._lines: list[str] = []
        self._numbers = itertools.count()

    def name(self, stem: str) -> str:
        return f"{stem}_{next(self._numbers)}"

    def bind(self, stem: str, value: object) -> str:
        """Make a value available to the generated code, and return its global name."""
        name = self.name(stem)
        self._namespace[name] = value
        return name

    def define(self, signature: str, body: list[str]) -> None:
        self._lines += [f"def {signature}:\n", *(f"{line}\n" for line in indented(body)), "\n"]

    def load(self, owner: object, **overrides: object) -> dict[str, Any]:
        """Run the source and return its globals. Tracebacks show the text while `owner` lives."""
        text = "".join(self._lines)
        linecache.cache[self._filename] = (len(text), None, self._lines, self._filename)
        weakref.finalize(owner, linecache.cache.pop, self._filename, None)
        namespace = self._namespace | overrides
        exec(compile(text, self._filename, "exec"), namespace)
        return namespace


def indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines or ["pass"]]
