"""Reads a published token, for a connector that may not run the job or see its state."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from app.tokens.errors import (
    AuthoriseAgain,
    BadConfiguration,
    TryLater,
    as_config_error,
    as_storage_error,
    attributed_to,
)

if TYPE_CHECKING:
    from requests import PreparedRequest

    from app.tokens.store.published import PublishedRecord


class PublishedToken:
    """`requests.get(url, auth=PublishedToken("store/ana", key_file="master.key"))`.

    Each use reads the store again, and nothing is ever sent or written. Threads may share one.
    `key_file` and `strong` are the job's `encrypt.key.loc` and `encrypt.use.strong.encryptor`.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        key_file: str | os.PathLike[str] | None = None,
        strong: bool = False,
        field: str = "access_token",
    ) -> None:
        self._directory = Path(directory).absolute()
        self._key_file = Path(key_file).absolute() if key_file else None
        self._strong = strong
        self._field = field

    def __call__(self, request: PreparedRequest) -> PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self.token()}"
        return request

    def token(self) -> str:
        """Return the access token. Raises TokenError if it is missing, expired or refused."""
        from app.tokens.dil import jasypt
        from app.tokens.dil.master_keys import read_master_keys
        from app.tokens.documents import at_path, text_member

        with attributed_to(self._directory):
            record = self._record()
            details = record.provenance.details
            if details.refused:
                raise AuthoriseAgain("this token's grant has ended")
            if details.expires_at_epoch_s is not None and details.expires_at_epoch_s <= time.time():
                raise TryLater("the token has expired, and token-refresh has not replaced it")
            parent, _, name = self._field.rpartition(".")
            token = text_member(at_path(record.row, parent) if parent else record.row, name)
            if token is None:
                raise BadConfiguration(f"field: the record has no text named {self._field}")
            if not jasypt.is_encrypted(token):
                return token
            if self._key_file is None:
                raise BadConfiguration("key_file: is required, because the token is encrypted")
            with as_config_error("key_file"):
                return read_master_keys(self._key_file, self._strong).decrypt_stored(token)

    def _record(self) -> PublishedRecord:
        from app.tokens.store.published import read_record

        with as_storage_error("directory"), as_config_error("directory"):
            try:
                # Listing raises if we may not enter, which would otherwise look like no record.
                if os.listdir(self._directory):
                    return read_record(self._directory)
            except FileNotFoundError:
                pass
        if not os.path.exists(self._directory.parent):
            raise TryLater("no token is published there, and the store's root does not exist")
        # A published token is replaced in one step, so it is never missing for a moment.
        raise AuthoriseAgain("no token is published there: it was withdrawn, or never obtained")
