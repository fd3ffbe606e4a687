"""For each number N on standard input: run a forced refresh, and SIGKILL it at its Nth step.

A step is the instant before or after a call that changes the file system, counted from when
the reply has been read. Prints each run's exit code. Forking saves importing again each time.
"""

import os
import signal
import sys
from pathlib import Path

from app.tokens.grants.refresh import RefreshOptions, refresh_job
from app.tokens.oauth import transport

CHANGES = {"flush", "truncate", "replace", "rename", "unlink", "mkdir", "rmdir", "chmod"}


def kill_at(step):
    remaining = None

    def profile(frame, event, argument):
        nonlocal remaining
        if event == "return" and frame.f_code is transport.send.__code__:
            remaining = step
        elif remaining is not None and event in ("c_call", "c_return") and _changes(argument):
            remaining -= 1
            if remaining == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(profile)


def _changes(function):
    is_io = function.__module__ == "posix" or type(function.__self__).__name__ == "BufferedRandom"
    return function.__name__ in CHANGES and is_io


if __name__ == "__main__":
    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            kill_at(int(line))
            refresh_job(Path(sys.argv[1]), RefreshOptions(force=True))
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
