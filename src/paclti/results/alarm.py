"""The test behind the monitor. It needs only the standard library."""

from collections.abc import Iterable

ROWS_BETWEEN_FALSE_ALARMS = 100_000
_STAKES = tuple(2.0**-power for power in range(1, 7))


class Alarm:
    """Theorem. With ℓ a stretch's mean squared error and B the bound, let M ← (M + 1)(1 + s (ℓ/B − 1)) from M = 0,
    for each stake s. While no stretch's expected ℓ, given the past, exceeds B, the mean M less the number of stretches
    is a supermartingale. So an alarm at M ≥ T/w, for stretches of w rows, comes falsely at most once in T rows
    on average.
    """

    def __init__(self, bound: float, stretch_rows: int, patience: float = ROWS_BETWEEN_FALSE_ALARMS) -> None:
        self._allowance = bound * stretch_rows
        self._stretch_rows = stretch_rows
        self._threshold = len(_STAKES) * patience / stretch_rows
        self._wealth = [0.0] * len(_STAKES)
        self._rows = 0
        self._total = 0.0

    def add(self, squared_error: float) -> bool:
        """Whether the alarm sounds. Errors only add up, so it need not wait for the end of a stretch."""
        self._rows += 1
        self._total += squared_error
        excess = self._total / self._allowance - 1
        wealth = [(held + 1) * (1 + stake * excess) for held, stake in zip(self._wealth, _STAKES, strict=True)]
        if self._rows == self._stretch_rows:
            self._wealth = wealth
            self._rows = 0
            self._total = 0.0
        return sum(wealth) >= self._threshold

    def first_among(self, squared_errors: Iterable[float]) -> int | None:
        return next((row for row, error in enumerate(squared_errors) if self.add(float(error))), None)
