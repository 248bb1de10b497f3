"""What a monitor says of some rows."""

import math
from dataclasses import asdict, dataclass

import pandas as pd

from paclti.common.kinds import Axes, Json
from paclti.common.rounding import number, percent, upward
from paclti.service.watch import Alert


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Report:
    """What `Monitor.run` found. It is true while an alarm stands.

    Attributes
    ----------
    rows_new, rows_scored
        The rows that were taken, and those of them that were held against the bound.
    rows_skipped
        Those that had been seen before.
    rows_late
        Those that are older than the last row, but were not seen with these values. They were not checked.
    loss, band_coverage
        The mean squared error on the scored rows, and the share of their outputs within the band.
    skill, baselines
        For each watched horizon, the squared error since the monitor's start over that of a baseline, and which one.
        It is the best of those that repeat an earlier value. Above 1, the model has done worse.
    alarm
        None, or its `row`, `time` and `reason`.
    by_row
        A frame with each new row's `squared_error` and `covered`, which are NaN where it was not scored, and `alarm`.

    Examples
    --------
    >>> loss = cert.monitor().run(y, x).loss
    """

    rows_skipped: int
    rows_late: int
    bound: float
    level: float
    skill: dict[int, float]
    baselines: dict[int, str]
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
        names = ("rows_new", "rows_skipped", "rows_late", "rows_scored", "loss", "bound", "band_coverage")
        figures = {name: getattr(self, name) for name in names}
        finite = {name: None if each is None or math.isinf(each) else each for name, each in figures.items()}
        by_steps = {
            name: {str(steps): each for steps, each in getattr(self, name).items()} for name in ("skill", "baselines")
        }
        return finite | by_steps | {"alarm": self.alarm and asdict(self.alarm)}

    def plot(self, axes: Axes | None = None) -> Axes:
        """The errors against the bound, and the band's running coverage, with any alarm. Takes and returns two axes."""
        from paclti.views.service import in_service  # here, because a nightly job needs no plots

        return in_service(self.by_row, self.bound, self.level, axes)

    def __repr__(self) -> str:
        lines = [f"{self.rows_new:,} new row(s), {self.rows_scored:,} scored, {self.rows_skipped:,} seen before."]
        if self.rows_late:
            lines.append(f"{self.rows_late:,} row(s) came after later ones, and were not checked.")
        if self.rows_scored:
            lines.append(
                f"The mean squared error is {number(self.loss)}, and its bound {upward(self.bound)}. The "
                f"{percent(self.level)} band covered {self.band_coverage:.0%}."
            )
        for steps, ratio in self.skill.items():
            rival = {"last": "the last value", "mean": "the mean"}.get(self.baselines[steps], self.baselines[steps])
            worse = ", so the model has done WORSE" if ratio > 1 else ""
            lines.append(
                f"So far the squared error {steps} step(s) ahead is {upward(ratio)} times that of {rival}{worse}."
            )
        return "\n".join([*lines, alarm_sentence(self.alarm, self.rows_scored)])


def alarm_sentence(alert: Alert | None, checked: int) -> str:
    if alert:
        return f"ALARM at {alert.time or f'row {alert.row:,}'}: {alert.reason}."
    return f"No alarm in the {checked:,} row(s) that were checked." if checked else "No row was checked."
