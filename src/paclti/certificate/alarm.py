"""The test behind the monitor. It needs only the standard library."""

from collections.abc import Iterable
from dataclasses import dataclass, field

ROWS_BETWEEN_FALSE_ALARMS = 100_000
_STAKES = tuple(2.0**-power for power in range(1, 7))


@dataclass
class Alarm:
    """Theorem. With ℓ a stretch's mean squared error and B the bound, let M ← (M + 1)(1 + s (ℓ/B − 1)) from M = 0,
    for each stake s. While no stretch's expected ℓ, given the past, exceeds B, the mean M less the number of stretches
    is a supermartingale. So an alarm at M ≥ T/w, for stretches of w rows, comes falsely at most once in T rows
    on average.
    """

    bound: float
    stretch_rows: int
    patience: float = ROWS_BETWEEN_FALSE_ALARMS
    wealth: list[float] = field(default_factory=lambda: [0.0] * len(_STAKES))
    rows: int = 0  # of the present stretch
    total: float = 0.0  # their squared errors

    def add(self, squared_error: float) -> bool:
        """Whether the alarm sounds. Errors only add up, so it need not wait for the end of a stretch."""
        self.rows += 1
        self.total += squared_error
        excess = self.total / (self.bound * self.stretch_rows) - 1
        threshold = len(_STAKES) * self.patience / self.stretch_rows
        wealth = [
            min((held + 1) * (1 + stake * excess), threshold) for held, stake in zip(self.wealth, _STAKES, strict=True)
        ]
        if self.rows == self.stretch_rows:
            self.wealth = wealth
            self.rows = 0
            self.total = 0.0
        return sum(wealth) >= threshold

    def first_among(self, squared_errors: Iterable[float]) -> int | None:
        return next((row for row, error in enumerate(squared_errors) if self.add(float(error))), None)


def patience_of_each(patience: float, horizons: int) -> float:
    """The horizons and the test for stray readings share the rate of false alarms equally."""
    return patience * (horizons + 1)
