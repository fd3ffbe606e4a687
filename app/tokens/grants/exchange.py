"""Trades a job's credentials for a token: saves each reply first, and retries what is safe."""

import random
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache

from app.tokens.dil.jobfile import DefaultsFinder, find_defaults
from app.tokens.errors import AuthoriseAgain, BadConfiguration, TransientFailure, TryLater
from app.tokens.grants.throttle import Throttle
from app.tokens.job import Job
from app.tokens.oauth.refusals import ClientRefused
from app.tokens.oauth.reply import TokenReply
from app.tokens.oauth.request import RequestTemplate
from app.tokens.oauth.transport import HttpReply, send
from app.tokens.signals import stop_signals_held
from app.tokens.store.index import StoreIndex

_FIRST_BACKOFF_S = 1.0
# This is the pause after a rate limit that outlasted our retries and named no time.
_DEFAULT_PAUSE_S = 60


@dataclass(frozen=True, slots=True)
class RunControl:
    """What the jobs of one run share."""

    throttle: Throttle = field(default_factory=Throttle)
    # A caller that passes this handles stop signals itself, and sets it when one comes.
    stop: threading.Event | None = None
    stores: StoreIndex = field(default_factory=StoreIndex)
    defaults_in: DefaultsFinder = field(default_factory=lambda: cache(find_defaults))

    def sleep(self, seconds: float) -> None:
        if (self.stop or threading.Event()).wait(seconds):
            raise TryLater("not sent, because the run was told to stop")


def exchange(
    job: Job,
    template: RequestTemplate,
    refresh_token: str | None,
    save: Callable[[HttpReply], None],
    control: RunControl,
) -> TokenReply:
    single_use = template.needs_grant
    holds_signals = single_use and control.stop is None
    attempt, backoff_s = 0, 0.0
    while True:
        attempt += 1
        if wait_s := max(backoff_s, control.throttle.wait_s(job)):
            control.sleep(wait_s)
            # Another job may have been told to wait for longer in the meantime.
            control.throttle.wait_s(job)
        request = template.signed().build(refresh_token)
        try:
            with stop_signals_held() if holds_signals else nullcontext():
                reply = send(request, job.timeouts)
                save(reply)
            return job.reply_rules.accept(reply, request.secrets)
        except ClientRefused as failure:
            hint = template.authentication.hint
            raise BadConfiguration(failure.reason + (f"; {hint}" if hint else "")) from None
        except AuthoriseAgain as failure:
            if template.signer and template.signer.grant:
                # Nobody logs in for this grant, and a wrong clock is refused in the same words.
                raise BadConfiguration(
                    f"{failure.reason}; check the key, sluicegate.jwt.claims and the clock"
                ) from None
            raise
        except TransientFailure as failure:
            backoff_s = _backoff_s(job, attempt) if failure.wait_s is None else failure.wait_s
            gives_up = attempt >= job.max_attempts or backoff_s > job.max_retry_wait_s
            if failure.rate_limited:
                pause_s = _DEFAULT_PAUSE_S if gives_up and not failure.wait_s else backoff_s
                control.throttle.pause(job, pause_s, ends_run=gives_up)
            if single_use and not failure.unspent:
                raise TransientFailure(
                    f"outcome unknown: {failure.reason}; not retried, "
                    "because the request may have spent a single-use token",
                    unanswered=failure.unanswered,
                ) from None
            if gives_up:
                raise


def _backoff_s(job: Job, attempt: int) -> float:
    max_wait_s = min(_FIRST_BACKOFF_S * 2 ** (attempt - 1), job.max_retry_wait_s)
    return random.uniform(max_wait_s / 2, max_wait_s)
