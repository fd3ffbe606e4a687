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

    @property
    def has_no_life(self) -> bool:
        """Whether the provider called the token expired in the reply that issued it."""
        return self.expires_at_epoch_s == self.issued_at_epoch_s

    def is_fresh(self, now_epoch_s: float, min_valid_s: float | None) -> bool:
        if self.expires_at_epoch_s is None:
            return False
        # After the clock has been set back, the token's age is unknown.
        if now_epoch_s < self.issued_at_epoch_s - _CLOCK_TOLERANCE_S:
            return False
        if min_valid_s is None:
            # Without this cap, a short-lived token would be due as soon as it was issued.
            lifetime_s = self.expires_at_epoch_s - self.issued_at_epoch_s
            min_valid_s = min(DEFAULT_MARGIN_S, lifetime_s / 2)
        return now_epoch_s + min_valid_s < self.expires_at_epoch_s
