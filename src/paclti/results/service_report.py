"""What a monitor found in some rows."""

import math
from dataclasses import asdict, dataclass

import pandas as pd

from paclti import registry
from paclti.kinds import Axes, Json
from paclti.results.watch_state import Alert
from paclti.rounding import number, percent, upward


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """What `Monitor.run` found. It is true while an alarm stands.

    Attributes
    ----------
    rows_new, rows_skipped, rows_scored
        Rows that had been seen before, by their time, are skipped.
    loss, band_coverage
        The mean squared one-step error on the scored rows, and the share of their outputs within the band.
    alarm
        None, or its `row`, `time` and `reason`.
    by_row
        A frame with each new row's `squared_error` and `covered`, which are NaN where it was not scored, and `alarm`.

    Examples
    --------
    >>> loss = cert.monitor().run(y, x).loss
    """

    rows_skipped: int
    bound: float
    level: float
    alarm: Alert | None
    by_row: pd.DataFrame

    @property
    def rows_new(self) -> int:
        return len(self.by_row)

    @property
    def rows_scored(self) -> int:
        return int(self.by_row["squared_error"].count())

    @property
    def loss(self) -> float | None:
        return float(self.by_row["squared_error"].mean()) if self.rows_scored else None

    @property
    def band_coverage(self) -> float | None:
        return float(self.by_row["covered"].mean()) if self.rows_scored else None

    def __bool__(self) -> bool:
        return self.alarm is not None

    def to_dict(self) -> Json:
        """What `paclti watch --json` prints."""
        names = ("rows_new", "rows_skipped", "rows_scored", "loss", "bound", "band_coverage")
        figures = {name: getattr(self, name) for name in names}
        finite = {name: None if each is None or math.isinf(each) else each for name, each in figures.items()}
        return finite | {"alarm": self.alarm and asdict(self.alarm)}

    def plot(self, axes: Axes | None = None) -> Axes:
        """The errors against the bound, and the band's running coverage, with any alarm. Takes and returns two axes."""
        return registry.load("views.service:in_service")(self.by_row, self.bound, self.level, axes)

    def __repr__(self) -> str:
        lines = [f"{self.rows_new:,} new row(s), {self.rows_scored:,} scored, {self.rows_skipped:,} seen before."]
        if self.rows_scored:
            lines.append(
                f"The mean squared error is {number(self.loss)}, and its bound {upward(self.bound)}. The "
                f"{percent(self.level)} band covered {self.band_coverage:.0%}."
            )
        return "\n".join([*lines, alarm_sentence(self.alarm)])


def alarm_sentence(alert: Alert | None) -> str:
    return f"ALARM at {alert.time or f'row {alert.row:,}'}: {alert.reason}." if alert else "No alarm."
