"""A token from standard input, which may be a terminal, closed, or a pipe that stays silent."""

import os
import re
import select
import sys
import time

WAIT_S = 3.0
#: More than the longest token that the gateway takes.
_MAX_BYTES = 128 * 1024
_HEADER = re.compile(r"\A(authorization:\s*)?(bearer\s+)?", re.IGNORECASE)


def read_token() -> str | None:
    """The first line, or None if there is none. Raises TimeoutError if nothing comes or ends."""
    if sys.stdin is None or sys.stdin.isatty():
        return None
    descriptor, deadline, data = sys.stdin.fileno(), time.monotonic() + WAIT_S, b""
    while b"\n" not in data.lstrip() and len(data) < _MAX_BYTES:
        if not select.select([descriptor], [], [], max(0, deadline - time.monotonic()))[0]:
            if data.strip():
                break
            raise TimeoutError
        try:
            piece = os.read(descriptor, _MAX_BYTES)
        except OSError:
            # nohup leaves a descriptor that is open only for writing.
            break
        if not piece:
            break
        data += piece
    line = data.decode("utf-8-sig", "replace").strip().partition("\n")[0]
    # It may have been copied from a request or from a JSON reply.
    return _HEADER.sub("", line).strip("\"' \r") if line else None
