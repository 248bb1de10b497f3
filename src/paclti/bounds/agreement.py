"""Do the data contradict the generator or the limits that the user gave?"""

import math
from collections.abc import Iterator

import numpy as np

from paclti.bounds.autoregression import fit_autoregression
from paclti.bounds.constants import Constants, in_series
from paclti.bounds.residuals import Residuals
from paclti.data.record import Record
from paclti.errors import Notice
from paclti.options.limits import Limits
from paclti.systems.process import Process

_ERRORS = 4.5  # standard errors


def _differs(measured: float, expected: Constants, rows: int, slack: float = 0.0) -> bool:
    """Compares cube roots, in which a mean of squares is nearly Gaussian."""
    if expected.true_loss < 1e-100:
        return measured > 0
    spread = math.sqrt(expected.v / rows) / expected.true_loss
    return 3 * abs((measured / expected.true_loss) ** (1 / 3) - 1) > _ERRORS * spread + slack


def generator_agreement(
    record: Record, process: Process, residuals: Residuals, averaged: Constants, parameters: int
) -> Iterator[Notice]:
    dataset, seen = record.dataset, []
    mean, covariance = dataset.moments
    for channel, (name, offset) in enumerate(zip(dataset.names, mean - record.offsets, strict=True)):
        alone = in_series(np.eye(len(mean))[None, [channel]], process)
        if abs(offset) > _ERRORS * alone.g / math.sqrt(dataset.rows):
            seen.append(f"{name!r} has mean {mean[channel]:.3g}, not {record.offsets[channel]:.3g}")
        elif _differs(measured := covariance[channel, channel] + offset**2, alone, dataset.rows):
            seen.append(f"{name!r} has variance {measured:.3g}, not {alone.true_loss:.3g}")
    measured = float(residuals.powers.mean())
    if _differs(measured, averaged, residuals.rows, slack=3 * parameters / residuals.rows):
        seen.append(f"the predictor's squared error is {measured:.3g}, not {averaged.true_loss:.3g}")
    if seen:
        yield Notice(
            "generator_mismatch",
            f"The data contradict the generator: {'; '.join(seen)}. Correct the generator, or leave it out "
            "to estimate the constants from the data.",
        )


def limits_agreement(record: Record, limits: Limits, innovations: np.ndarray) -> Iterator[Notice]:
    """Only what must hold for every Φ and ξ within the limits is tested."""
    head, seen = fit_autoregression(record).process.response.head, []
    margin = 1.1 + 10 / math.sqrt(record.dataset.rows)
    peak = np.linalg.norm(np.fft.rfft(head, 4 * len(head), axis=0), ord=2, axis=(1, 2)).max()
    if peak > margin * limits.l1:
        seen.append(f"l1 must be at least about {peak:.3g}, not {limits.l1:.3g}")
    lag_one = np.linalg.norm(np.einsum("kim,kjm->ij", head[1:], head[:-1]), 2)
    if lag_one > limits.l1 * limits.l1_moment + (margin - 1) * np.sum(head**2):
        seen.append(f"l1_moment must be at least about {lag_one / limits.l1:.3g}, not {limits.l1_moment:.3g}")
    fourth = ((innovations - innovations.mean(axis=0)) / innovations.std(axis=0)) ** 4
    kurtosis = float(np.max(fourth.mean(axis=0) - _ERRORS * fourth.std(axis=0) / math.sqrt(len(fourth))))
    if kurtosis > (allowed := min(limits.gamma + 1, limits.fourth_moment)):
        seen.append(f"the noise has kurtosis above {kurtosis:.3g}, where gamma and fourth_moment allow {allowed:.3g}")
    if seen:
        yield Notice(
            "limits_exceeded",
            f"The data exceed the stated limits: {'; '.join(seen)}. Raise the limits or correct the means, "
            "or leave them out to estimate the constants from the data.",
        )
