"""Composes YAML text into nodes, and names the usual slips of text that was typed or pasted."""

import re

import yaml
from yaml import Node

from app.config.errors import ConfigError

#: Text that is copied from a web page or a chat has these, and YAML takes them for letters.
ODD_SPACE = "[\u00a0\u2000-\u200b\u202f\u205f\u3000]"
#: Curly quotes, long dashes, an ellipsis, invisible characters, and East Asian wide forms.
TYPOGRAPHIC = re.compile("[\u00ab\u00ad\u00bb\u200b-\u201f\u2026\u2060\u2212\ufeff\uff01-\uff5e]")
RETYPE = "has a curly quote, a long dash or another character from a word processor; retype it"
_KEY = r"""[\w.*?"'-]{1,251}"""
_ODD_SPACE_AT_KEY = re.compile(
    rf"[ -]*+(?:{_KEY}(?::{ODD_SPACE}|: +{ODD_SPACE}\s*$|{ODD_SPACE}\s*:)"
    rf"|{ODD_SPACE}\s*+(?:{_KEY}:|- ))"
)


def compose(source: str, content: bytes) -> Node | None:
    lines = content.decode("utf-8-sig", "replace").split("\n")
    _refuse_odd_spaces(source, lines, _ODD_SPACE_AT_KEY)
    try:
        node: Node | None = yaml.compose(content, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        # Such a space may be harmless within a value, so it is only blamed if YAML has failed.
        _refuse_odd_spaces(source, lines, re.compile(f"(?:[ -]*+|[^#]*?[:,]){ODD_SPACE}"))
        raise ConfigError(f"{source} is not valid YAML: {_describe(error, lines)}") from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise ConfigError(f"{source} is not UTF-8 text, or holds a control character") from None
    except RecursionError:
        raise ConfigError(f"{source} is nested too deeply") from None
    return node


def _refuse_odd_spaces(source: str, lines: list[str], pattern: re.Pattern[str]) -> None:
    for number, line in enumerate(lines, 1):
        if pattern.match(line):
            problem = "has a no-break space or another unusual one; type a plain space there"
            raise ConfigError(f"{source} is not valid YAML: line {number} {problem}")


def _describe(error: yaml.MarkedYAMLError, lines: list[str]) -> str:
    # YAML notices some mistakes only on a later line, and then gives both places.
    for mark in filter(None, (error.problem_mark, error.context_mark)):
        if TYPOGRAPHIC.search("".join(lines[mark.line : mark.line + 1]).partition("#")[0]):
            return f"line {mark.line + 1} {RETYPE}"
    problem = error.problem or ""
    if "'\\t'" in problem:
        problem = "YAML allows no tab here; use spaces"
    elif re.search("alias|tag|anchor|cannot start", f"{error.context} {problem}"):
        problem = "only a quoted value may start with one of * & ! % @ `"
    else:
        # PyYAML quotes what it found, which may be part of a password. Its token names are safe.
        problem = re.sub(r"""\s*(, but found )?['"](?![<:,\]}]).*""", "", problem)
    at = error.problem_mark
    return f"line {at.line + 1}, column {at.column + 1}: {problem}" if at else problem
