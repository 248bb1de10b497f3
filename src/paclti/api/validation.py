"""What `Certificate.validate` returns."""

from dataclasses import dataclass

from paclti.views import text, wording


@dataclass(frozen=True, repr=False)
class Validation:
    """The averaged predictor's one-step error on new data, beside the certificate's bound.

    `alarm_row` is None, or the row of y, from 0 and counted through all experiments, at which the monitor's alarm came.
    """

    loss: float
    standard_error: float
    rows: int
    bound: float
    alarm_row: int | None = None

    @property
    def within_bound(self) -> bool:
        return self.loss <= self.bound

    def __repr__(self) -> str:
        comparison = wording.beside_bound(self.loss, self.standard_error, self.bound, self.alarm_row)
        return text.wrapped(f"On {self.rows:,} new rows {comparison}")
