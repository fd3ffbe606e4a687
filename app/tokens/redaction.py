"""Makes a provider's words fit for a log. Providers quote the credentials that they refuse."""

import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

# A shorter piece of a secret could turn up in other text by chance.
DISTINCTIVE_LENGTH = 8
_HIDDEN = "***"
_SHOWN_CHARACTERS = 200
_TOKEN_LIKE = re.compile(r"(?=.*[0-9]).{24}")


def redact(text: str, secrets: Iterable[str]) -> str:
    """Hide each secret, each word that shares a fragment with one, and what looks like a token."""
    forms = {
        form
        for secret in secrets
        if secret
        for form in (secret, quote_plus(secret), quote(secret, safe=""))
    }
    text = text[: 20 * _SHOWN_CHARACTERS]
    for form in sorted(forms, key=len, reverse=True):
        text = text.replace(form, "\0")
    fragments = {fragment for form in forms for fragment in _fragments(form)}
    words = (
        _HIDDEN if _TOKEN_LIKE.match(word) or fragments & _fragments(word) else word
        for word in text.split()
    )
    return " ".join(words).replace("\0", _HIDDEN)[:_SHOWN_CHARACTERS]


def _fragments(text: str) -> set[str]:
    ends = range(DISTINCTIVE_LENGTH, len(text) + 1)
    return {text[end - DISTINCTIVE_LENGTH : end] for end in ends}
