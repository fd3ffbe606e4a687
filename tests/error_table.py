"""Write the manual's table of errors from `Reason`. Run `python -m tests.error_table`."""

import inspect
import re

from app.errors import Reason
from tests.support.shared import ROOT

PAGE = ROOT / "docs/reference/errors.md"
MARK = "<!-- The rest is generated from app/errors.py by `python -m tests.error_table`. -->\n"
HEAD = ["", "| Reason | Status | `error` | `error_code` | Meaning |", "|---|---|---|---|---|"]


def meanings() -> dict[str, str]:
    """Return the text of the `#:` comment above each member, by the member's name."""
    found = re.findall(r"((?: +#: .*\n)+) +([A-Z_]+) = ", inspect.getsource(Reason))
    return {name: " ".join(comment.replace("#:", "").split()) for comment, name in found}


def row(reason: Reason, meaning: str) -> str:
    code = str(reason.error_code)
    if reason.stream_code != reason.error_code:
        code += f" (v3: {reason.stream_code})"
    return f"| `{reason}` | {reason.status} | `{reason.error}` | {code} | {meaning} |"


def generated_page() -> str:
    """A member that has no comment raises `KeyError`."""
    introduction, _ = PAGE.read_text().split(MARK)
    meaning_of = meanings()
    rows = [row(reason, meaning_of[reason.name]) for reason in Reason]
    return introduction + MARK + "\n".join([*HEAD, *rows, ""])


if __name__ == "__main__":
    PAGE.write_text(generated_page())
