"""The gateway on a system that lets a web worker start only two threads for requests."""

import itertools
import threading

from app.server.handover import served_app

_start, _started = threading.Thread.start, itertools.count()


def _start_few(thread):
    if thread.name == "request" and next(_started) >= 2:
        raise RuntimeError("can't start new thread")
    _start(thread)


threading.Thread.start = _start_few
app = served_app()
