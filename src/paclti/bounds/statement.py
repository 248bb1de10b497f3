"""What a certificate states. Each statement is judged once, and is then printed, saved and given as JSON as it is."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from paclti.common.assumptions import Finding


@dataclass(frozen=True, kw_only=True)
class Statement:
    """A `Bound`, a `Skill` or a `ScoreGain`. Each holds on its own, with the certificate's confidence.

    Attributes
    ----------
    reliable, doubts
        Whether it is finite and stands for the long run, and the reasons why it does not.
    stretch_rows, cap, step_cap
        Where they are not None, it is about a loss that is capped over each stretch of so many rows.

    Examples
    --------
    >>> all_stand = all(each.reliable for each in [*cert.bounds.values(), *cert.skill.values()])
    """

    reliable: bool
    doubts: tuple[str, ...] = ()
    stretch_rows: int | None = None
    cap: float | None = None
    step_cap: float | None = None

    @classmethod
    def judged(cls, claimed: float, disowning: Iterable[Finding], **figures: Any) -> Self:
        reasons = tuple(dict.fromkeys(each.reason for each in disowning))
        return cls(reliable=math.isfinite(claimed) and not reasons, doubts=reasons, **figures)


@dataclass(frozen=True, kw_only=True)
class Skill(Statement):
    """A `Statement` of whether the capped error is certified to be below a baseline's.

    Attributes
    ----------
    shown
        Whether it is: on the scored rows and, if the process goes on as recorded, in the long run.
    gain
        The least by which it is lower, in the units of the loss. It is negative if nothing is shown, and −inf if the
        comparison could not be made or cannot be relied on.
    share
        `gain` over `baseline_loss`, the baseline's measured error.
    recorded_gain
        `gain` for the scored rows alone, which needs no steady errors.
    stretch_rows, cap, step_rows, step_cap
        Over each stretch of `stretch_rows` rows the anchor's error counts as at most `cap` above the baseline's. A
        draw's counts as at most `step_cap` above the anchor's. `step_rows` differs only in a file before format 5.
    capped
        What the caps took off our errors. It was measured and counted against us, but it is not bounded.

    Examples
    --------
    >>> share = cert.skill["last"].share
    """

    shown: bool
    share: float
    gain: float
    baseline_loss: float
    capped: float
    recorded_gain: float = -math.inf
    step_rows: int | None = None


@dataclass(frozen=True, kw_only=True)
class ScoreGain(Statement):
    """A `Statement` of by how much the forecasts beat a baseline's in a score, on the scored rows. It has no cap.

    For the log score it is about the forecast that has 2% of the baseline's mixed in, and is in nats. For the others it
    is in the outputs' units.

    Attributes
    ----------
    gain
        The least that was to be expected for each row. It is negative if nothing is shown.
    measured_gain
        The mean over those rows.
    shown
        Whether `gain` is positive.

    Examples
    --------
    >>> nats = cert.scores["log"]["last"].gain
    """

    shown: bool
    gain: float
    measured_gain: float


@dataclass(frozen=True, kw_only=True)
class Bound(Statement):
    """A `Statement` that the true loss is at most `value` = `empirical_loss` + `r_n`.

    Attributes
    ----------
    bound
        The name of the theorem.
    mcse
        The Monte Carlo standard error of `value`, which does not include it. What cannot be estimated is inf.
    vacuous
        Whether it says nothing: it is not below its cap, or not below the outputs' variance.
    cap, step_cap
        Over each stretch the loss counts as at most `cap`, and as at most `step_cap` above the anchor's.
    skill
        For a horizon, as in `Certificate.skill`.

    Examples
    --------
    >>> rms = cert.bounds["kl"].value ** 0.5
    """

    r_n: float
    value: float
    mcse: float
    vacuous: bool
    bound: str
    empirical_loss: float = math.inf
    skill: dict[str, Skill] = field(default_factory=dict)
