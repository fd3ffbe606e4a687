"""Trades a job's credentials for a token: saves each reply first, and retries what is safe."""

import random
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from app.tokens.errors import Interrupted
from app.tokens.grant import Grant
from app.tokens.job import Job
from app.tokens.oauth.reply import Issued
from app.tokens.transport import Reply, send

_FIRST_BACKOFF_S = 1.0


def exchange(job: Job, grant: Grant, save: Callable[[Reply], None]) -> Issued:
    single_use = job.request.single_use
    attempt = 0
    while True:
        attempt += 1
        request = job.request.build(grant.refresh_token)
        if single_use:
            grant.reserve()
        try:
            with _stop_signals_held() if single_use else nullcontext():
                reply = send(request, job.timeouts)
                save(reply)
            return job.reply_rules.accept(reply, request.secrets)
        except Interrupted as failure:
            if single_use and not failure.unspent:
                raise Interrupted(
                    f"outcome unknown: {failure.reason}; not retried, "
                    "because the request may have spent a single-use token",
                    wait_s=failure.wait_s,
                ) from None
            wait_s = failure.wait_s
            if wait_s is None:
                longest_s = min(_FIRST_BACKOFF_S * 2 ** (attempt - 1), job.max_retry_wait_s)
                wait_s = random.uniform(longest_s / 2, longest_s)
            if attempt >= job.max_attempts or wait_s > job.max_retry_wait_s:
                raise
        time.sleep(wait_s)


@contextmanager
def _stop_signals_held() -> Iterator[None]:
    """Put off Ctrl-C and a service manager's stop until the new refresh token is on disk."""
    held = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, held)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
