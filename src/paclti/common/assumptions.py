"""What a statement assumes, what a check finds, and the one rule that joins them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from scipy.special import stdtrit

LEVEL = 1e-3  # of every test, so that together they seldom cry wolf
DECISIVE_NATS = -math.log(LEVEL)  # by which a richer model must beat a plainer one
LARGE_FACTOR = 2.0  # by which a figure must differ from the expected one, where no bound can be put on the harm


class Assumption(Enum):
    """The values are saved with a certificate."""

    STATIONARY_SIGNALS = "stationary signals"
    INDEPENDENT_NOISE = "independent noise"  # with a fourth moment
    RIGHT_CONSTANTS = "right constants"  # the evidence describes the process
    STEADY_ERRORS = "steady errors"
    SHORT_MEMORY = "short memory"  # the errors forget their past well within the record
    PRIOR_CARRIES_OVER = "prior carries over"  # it errs on the scored rows as the prior rows led one to expect
    SUITABLE_CAP = "suitable cap"
    SUITABLE_STEP_CAP = "suitable step cap"  # only stored certificates name it
    INDEPENDENT_EXPERIMENTS = "independent experiments"
    CONVERGED = "converged"
    BLIND_PRIOR = "blind prior"  # neither it nor the class of predictors has seen the scored rows


ANY_PERIOD = frozenset({Assumption.INDEPENDENT_EXPERIMENTS, Assumption.CONVERGED, Assumption.BLIND_PRIOR})
ANY_LONG_RUN = ANY_PERIOD | {Assumption.STEADY_ERRORS}
LINEAR_PROCESS = frozenset({Assumption.STATIONARY_SIGNALS, Assumption.INDEPENDENT_NOISE, Assumption.RIGHT_CONSTANTS})
STRETCHES = frozenset({Assumption.SHORT_MEMORY, Assumption.PRIOR_CARRIES_OVER})


@dataclass(frozen=True)
class Finding:
    """Something that a check saw clearly. Advice breaks nothing."""

    code: str
    message: str
    breaks: frozenset[Assumption]
    reason: str = ""  # completes "it should not be relied on, because"
    remedy: str = ""
    loss: float = math.inf  # the error with the departure allowed for; infinite if its harm cannot be measured


def advice(code: str, message: str) -> Finding:
    return Finding(code, message, breaks=frozenset())


def departure(code: str, broken: Assumption, reason: str, seen: str, remedy: str, loss: float = math.inf) -> Finding:
    return Finding(code, f"{opening(reason)}{seen}.", frozenset({broken}), reason, remedy, float(loss))


def opening(reason: str) -> str:
    """Of a departure's message. Advice has no reason, and so no opening."""
    return reason and f"{reason[0].upper()}{reason[1:]}: "


def doubts(assumes: frozenset[Assumption], value: float, findings: Iterable[Finding]) -> list[Finding]:
    """The findings that disown a statement: each breaks what it assumes, and takes the error past its `value`."""
    return [each for each in findings if each.breaks & assumes and each.loss >= value]


def clear(tests: int = 1, freedom: float = math.inf) -> float:
    """The standard errors by which the largest of so many one-sided `tests` must stand out."""
    return float(-stdtrit(freedom, LEVEL / tests))


def at_least(mean: float, standard_error: float) -> float:
    """The least long-run error that a measured `mean` does not clearly exceed. Its scatter grows with its size."""
    return mean / (1 + clear() * standard_error / mean) if mean else 0.0
