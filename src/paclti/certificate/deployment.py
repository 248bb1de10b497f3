"""What a fit saves for using its predictor on new data."""

from dataclasses import dataclass, field

import numpy as np

from paclti.certificate.bands import ErrorShape
from paclti.common.errors import InputError
from paclti.data.record import Preprocessing
from paclti.linear.forecast import noise_variance

_LARGEST_START_UP = 0.5  # of the noise's sd: with more, a forecast errs by over a tenth more than it should
LARGEST_DOUBT = 2.0  # standard deviations of a signal: a guess of a missing value is seldom further off
CLUSTERS_IN_A_STRETCH = 8  # of large errors, over which the monitor averages


@dataclass(frozen=True)
class Widening:
    """By what factor the variance of the error so many steps ahead exceeded the model's own, on the record."""

    steps: list[int]
    factors: list[list[float]]  # [steps][output]


@dataclass(frozen=True, kw_only=True)
class Deployment:
    """What using the predictor on new data needs, beside its matrices and offsets."""

    preprocessing: Preprocessing
    widening: Widening
    monitor_rows: int
    settling: int  # the rows after a start that the monitor does not watch
    monitor_rows_ahead: dict[str, int] = field(default_factory=dict)  # for each certified horizon
    start_up: list[list[float]] = field(default_factory=list)  # [row after a start][output]: the sd of what it adds
    shape: ErrorShape = field(default_factory=ErrorShape)
    channel_sizes: list[float] = field(default_factory=list)  # standard deviations; none before format 4
    longest_still: list[int] = field(default_factory=list)  # for each output, the most equal readings in a row
    longest_gap: int = 0

    def stretch_rows(self, steps: int) -> int:
        """Over which the monitor averages. Formats 1 and 2 did not measure how errors `steps` ahead overlap."""
        return self.monitor_rows_ahead.get(str(steps), self.monitor_rows + CLUSTERS_IN_A_STRETCH * (steps - 1))


def noise_sizes(carried: np.ndarray, covariance: np.ndarray, widening: Widening) -> np.ndarray:
    """(step, output): the sd of the error so far ahead, widened as far as the record's errors exceeded the model's."""
    ahead = np.log(np.arange(1, len(carried) + 1))
    factors = [np.interp(ahead, np.log(widening.steps), each) for each in zip(*widening.factors, strict=True)]
    return np.sqrt(noise_variance(carried, covariance) * np.transpose(factors))


def rows_needed(deployment: Deployment, error_covariance: np.ndarray) -> int:
    """Of history, for a forecast."""
    start_up = np.reshape(deployment.start_up, (-1, len(error_covariance)))
    is_large = (start_up > _LARGEST_START_UP * np.sqrt(np.diag(error_covariance))).any(axis=1)
    return int(np.flatnonzero(is_large).max(initial=-1)) + 1


def too_short(rows: int, needed: int) -> InputError:
    return InputError(
        f"A forecast from {rows:,} row(s) of history would err more than the certificate says, because this model "
        f"needs {needed:,}. Give at least so many."
    )
