"""When a token is due for renewal."""

from dataclasses import dataclass, field

DEFAULT_MARGIN_S = 900
_CLOCK_TOLERANCE_S = 60


@dataclass(frozen=True, slots=True)
class AccessToken:
    secret: str = field(repr=False)
    issued_at_epoch_s: float
    # None if neither the provider nor the job gives a lifetime.
    expires_at_epoch_s: float | None

    def is_fresh(self, now_epoch_s: float, min_valid_s: float | None) -> bool:
        if self.expires_at_epoch_s is None:
            return False
        # After the clock has been set back, the token's age is unknown.
        if now_epoch_s < self.issued_at_epoch_s - _CLOCK_TOLERANCE_S:
            return False
        if min_valid_s is None:
            # Uncapped, the margin would make a short-lived token due from birth.
            lifetime_s = self.expires_at_epoch_s - self.issued_at_epoch_s
            min_valid_s = min(DEFAULT_MARGIN_S, lifetime_s / 2)
        return now_epoch_s + min_valid_s < self.expires_at_epoch_s
