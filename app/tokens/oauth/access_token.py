"""When a token is due for renewal."""

from dataclasses import dataclass, field

DEFAULT_MARGIN_S = 900
_CLOCK_TOLERANCE_S = 60


@dataclass(frozen=True, slots=True)
class AccessToken:
    secret: str = field(repr=False)
    issued_at_epoch_s: float
    # This is None if neither the provider nor the job gives a lifetime.
    expires_at_epoch_s: float | None
    # This is when the refresh token expires, if the job has one and the provider says so.
    grant_expires_at_epoch_s: float | None = None

    @property
    def first_expiry_epoch_s(self) -> float | None:
        expiries = (self.expires_at_epoch_s, self.grant_expires_at_epoch_s)
        return min(filter(None, expiries), default=None)

    @property
    def has_no_life(self) -> bool:
        """Whether the provider called the token expired in the reply that issued it."""
        return self.expires_at_epoch_s == self.issued_at_epoch_s

    def is_fresh(self, now_epoch_s: float, min_valid_s: float | None) -> bool:
        expires_at = self.expires_at_epoch_s
        return expires_at is not None and self._lasts(expires_at, now_epoch_s, min_valid_s)

    def is_grant_due(self, now_epoch_s: float) -> bool:
        """Whether the refresh token must be used soon, however long the access token lasts."""
        expires_at = self.grant_expires_at_epoch_s
        return expires_at is not None and not self._lasts(expires_at, now_epoch_s, None)

    def _lasts(self, expires_at: float, now: float, margin_s: float | None) -> bool:
        # After the clock has been set back, the token's age is unknown.
        if now < self.issued_at_epoch_s - _CLOCK_TOLERANCE_S:
            return False
        if margin_s is None:
            # Without this cap, a short-lived token would be due as soon as it was issued.
            margin_s = min(DEFAULT_MARGIN_S, (expires_at - self.issued_at_epoch_s) / 2)
        return now + margin_s < expires_at
