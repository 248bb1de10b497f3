"""Do the errors stay as they are? A long record fails any test, so a change must also be large enough to matter."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from paclti.checks.plant_drift import FURTHER_SHARE, plant_drift
from paclti.checks.series_tests import UNIT_ROOT_CRITICAL, dickey_fuller
from paclti.data.dataset import Dataset
from paclti.data.filtering import running_totals
from paclti.data.record import Record, row_in
from paclti.data.residuals import Residuals
from paclti.errors import Notice
from paclti.evidence.evidence import Evidence
from paclti.rounding import number

LEVEL = 1e-3  # of every test, so that together they seldom cry wolf
_BLOCKS = 32
_MEAN_BATCHES = 12
_LARGE_FACTOR = 2.0
_FEWEST_TIME_CONSTANTS = 20  # a fit to a random walk finds more in one record of a hundred


class Yardstick(NamedTuple):
    """What a departure must break to matter."""

    loss: float
    bound: float

    @property
    def margin(self) -> float:
        return self.bound - self.loss


def _coarse(blocks: np.ndarray) -> np.ndarray:
    return np.array([piece.mean() for piece in np.array_split(blocks, min(_BLOCKS, len(blocks) // 4))])


def _clear_cuts(series: np.ndarray) -> list[int]:
    """Where the mean before differs clearly from the mean after, the clearest first."""
    count, sizes = len(series), {}
    for cut in range(2, count - 1):
        early, late = series[:cut], series[cut:]
        spread = (early.var() * cut + late.var() * (count - cut)) / (count - 2) * (1 / cut + 1 / (count - cut))
        sizes[cut] = abs(late.mean() - early.mean()) / math.sqrt(spread + 1e-300)
    critical = -stdtrit(count - 2, LEVEL / len(sizes))
    return sorted((cut for cut in sizes if sizes[cut] > critical), key=lambda cut: -sizes[cut])


def _near(residuals: Residuals, dataset: Dataset, share: float) -> str:
    return f"near {dataset.locate(*row_in(residuals.spans, int(share * residuals.rows)))} ({share:.0%} into the record)"


def error_changes(residuals: Residuals, evidence: Evidence, yardstick: Yardstick) -> Iterator[str]:
    """A change of the squared error matters if it passes the bound, or if a further one like it would, by far.

    A change of the error's mean matters if its square would fill the margin. A drift of the plant matters if it has
    taken the error past the bound, or soon would, by far.
    """
    dataset = evidence.record.dataset
    powers = _coarse(residuals.powers[residuals.first_comparable :])
    for cut in _clear_cuts(np.log(powers + 1e-300)):
        before, after = powers[:cut].mean(), powers[cut:].mean()
        high, low = max(before, after), min(before, after)
        if high > yardstick.bound or high > low * max(_LARGE_FACTOR, yardstick.bound / yardstick.loss):
            skipped = residuals.first_comparable / len(residuals.powers)
            where = _near(residuals, dataset, skipped + (1 - skipped) * cut / len(powers))
            yield f"the squared error goes from {number(before)} to {number(after)} {where}"
            break
    for biases in map(_coarse, residuals.biases.T):
        for cut in _clear_cuts(biases)[:1]:
            if (change := biases[cut:].mean() - biases[:cut].mean()) ** 2 > yardstick.margin:
                yield f"the error's mean moves by {change:+.3g} {_near(residuals, dataset, cut / len(biases))}"
    drift = plant_drift(residuals, evidence.record, evidence.weights)
    by_far = max(yardstick.bound, _LARGE_FACTOR * yardstick.loss)
    if drift.p_value < LEVEL and (drift.final_loss > yardstick.bound or drift.later_loss > by_far):
        yield (
            f"the plant's response changes, which makes the error {number(drift.final_loss)} by the last row, and "
            f"at that rate {number(drift.later_loss)} after {int(FURTHER_SHARE * len(residuals.errors)):,} more"
        )


def wandering_outputs(residuals: Residuals, dataset: Dataset) -> list[int]:
    """Those for which a unit root cannot be ruled out."""
    levels = residuals.levels[:, len(dataset.inputs) :].T
    return [index for index, each in enumerate(levels) if np.ptp(each) and dickey_fuller(each) > UNIT_ROOT_CRITICAL]


def _time_constants_recorded(residuals: Residuals, inputs: int, output: int) -> float:
    """The record's length over the output's slowest time constant, once the inputs' own wandering is allowed for."""
    own, driving = residuals.levels[:, inputs + output], residuals.levels[:, :inputs]
    past = np.column_stack([own[1:-1], own[:-2], driving[2:], driving[1:-1], driving[:-2]])
    past = (past - past.mean(axis=0)) / np.append([1, 1], past[:, 2:].std(axis=0).clip(1e-300) / own.std())
    first, second = np.linalg.lstsq(past, own[2:] - own[2:].mean(), rcond=1e-10)[0][:2]
    return len(own) * (1 - float(np.abs(np.roots([1, -first, -second])).max()))


def stationarity(residuals: Residuals, evidence: Evidence, yardstick: Yardstick) -> Iterator[Notice]:
    """No predictor cancels a unit root exactly, so one breaks any bound. A known generator may be slow, though."""
    dataset, known = evidence.record.dataset, evidence.knows_process
    seen = [
        f"{dataset.outputs[output]!r} wanders like a random walk throughout, and not because its inputs do"
        for output in wandering_outputs(residuals, dataset)
        if not known and _time_constants_recorded(residuals, len(dataset.inputs), output) < _FEWEST_TIME_CONSTANTS
    ]
    if seen := [*seen, *error_changes(residuals, evidence, yardstick)]:
        yield Notice(
            "nonstationary",
            f"The record does not look stationary: {'; '.join(seen)}. Future error may be unlike the past. "
            "Use a steady stretch or a longer record, or, for an output that wanders, difference=1.",
        )


def offsets_mismatch(record: Record) -> Iterator[Notice]:
    """For offsets that came with a model. Away from the data's mean they bias the error, which the bounds leave out."""
    dataset = record.dataset
    mean, covariance = dataset.moments
    marks = np.linspace(0, dataset.rows, min(_MEAN_BATCHES, dataset.rows) + 1).astype(int)
    batches = np.diff(running_totals((chunk.T for chunk in dataset.chunks()), marks)) / np.diff(marks)
    # The offsets may themselves be the mean of a record like this one.
    error = math.sqrt(2) * batches.std(axis=1, ddof=1) / math.sqrt(batches.shape[1])
    allowed = np.maximum(-stdtrit(batches.shape[1] - 1, LEVEL / 2) * error, 0.1 * np.sqrt(np.diag(covariance)))
    seen = [
        f"{dataset.names[channel]!r} has mean {mean[channel]:.4g}, not {record.offsets[channel]:.4g}"
        for channel in np.flatnonzero(np.abs(mean - record.offsets) > allowed)
    ]
    if seen:
        yield Notice(
            "offsets_mismatch",
            f"The data's mean lies clearly elsewhere than the offsets: {'; '.join(seen)}. Give the offsets that the "
            "model was made with, use data from its own operating point, or use bound='model-free'.",
        )
