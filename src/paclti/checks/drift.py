"""Do the errors, the plant and a lead stay as they are? A long record fails any test, so a change must also matter."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from paclti.bounds.skill import Contest
from paclti.checks.case import Case
from paclti.checks.series_tests import UNIT_ROOT_CRITICAL, dickey_fuller
from paclti.common.assumptions import LARGE_FACTOR, LEVEL, Assumption, Finding, clear, departure
from paclti.common.rounding import number
from paclti.core.predictors import running_totals
from paclti.core.residuals import Residuals, batch_means
from paclti.data.pilot import NO_UNIT_ROOT
from paclti.data.record import Record, row_in
from paclti.data.regression import with_lags

FURTHER_SHARE = 0.25  # of the rows, over which a drift is carried on
_ROWS_A_REGRESSOR = 50  # so that the score test's χ² holds
_MOST_REGRESSORS = 32  # more would only weaken that test
BLOCKS = 32  # enough to place a change, and each long enough for its mean to be nearly Gaussian
_MEAN_BATCHES = 12  # few, so that each outlasts a slow signal's memory
FEWEST_TIME_CONSTANTS = 20  # a fit to a random walk finds more in one record of a hundred
_FEWEST_STEPS = 20  # of an input, for either half of the record to stand for the long run. A judgement
_LONGEST_TEST = 5000  # rows. A longer record with so few steps is of a plant in service, and a change in it is real
_OF_A_SHORT_TEST = ("nonstationary", "unsteady_errors")
nonstationary = functools.partial(
    departure,
    "nonstationary",
    reason="the record does not look stationary",
    remedy="Future error may be unlike the past. Use a steady stretch or a longer record.",
)
_REMEDY = "Compare on a steady stretch of the record, or on a longer one."


class PlantDrift(NamedTuple):
    p_value: float
    final_loss: float  # with the plant as it is in the last row
    later_loss: float  # if the drift goes on for `FURTHER_SHARE` of the rows


def plant_drift(residuals: Residuals, record: Record, weights: np.ndarray) -> PlantDrift:
    """A score test of whether the errors' regression on the recent signals moves in proportion to time.

    Its variance is Wooldridge's (1990), so noise of changing size does not pass for a changing plant.
    """
    errors = residuals.errors @ weights.T
    lags = max(2, min(len(errors) // _ROWS_A_REGRESSOR, _MOST_REGRESSORS) // record.n_channels)
    rows = len(errors) - lags - int(record.delays.max())
    if rows < 4 * lags * record.n_channels:
        return PlantDrift(1.0, 0.0, 0.0)

    def past(values: np.ndarray, delays: np.ndarray) -> np.ndarray:
        return with_lags(
            np.take_along_axis(values, (np.arange(len(values))[:, None] - delays).clip(0), axis=0)[:-1], lags - 1
        )[-rows:]

    time = np.linspace(-1, 1, rows)[:, None]
    recent = errors[-rows:]
    signals = _basis(past(residuals.signals, record.delays))
    # A moving mean is judged elsewhere, and the errors' own past makes what is left of them white.
    allowed = _basis(np.hstack([signals, time, past(errors, np.zeros(errors.shape[1], int))]))
    white, moving = (each - each.mean(axis=0) - allowed @ (allowed.T @ each) for each in (recent, time * signals))
    scores = (moving * each[:, None] for each in white.T)
    statistic = max(map(_score_statistic, scores))

    slope = np.linalg.lstsq(moving, white, rcond=1e-8)[0]
    level = signals.T @ (recent - time * signals @ slope)
    unexplained = np.sum((recent - signals @ level - time * signals @ slope) ** 2)

    def loss(at: float) -> float:
        return float(unexplained + np.sum((level + at * slope) ** 2)) / rows

    p_value = min(1.0, len(weights) * float(chdtrc(signals.shape[1], statistic)))
    return PlantDrift(p_value, loss(1.0), loss(1 + 2 * FURTHER_SHARE))


def _score_statistic(scores: np.ndarray) -> float:
    """The sum of squares that the scores (row, regressor) explain of a column of ones."""
    coefficients = np.linalg.lstsq(scores, np.ones(len(scores)), rcond=1e-8)[0]
    return float(np.sum(scores @ coefficients))


def _basis(columns: np.ndarray) -> np.ndarray:
    """Orthonormal, for the columns less their means."""
    centred = columns - columns.mean(axis=0)
    left, sizes, _ = np.linalg.svd(centred / np.abs(centred).max(axis=0).clip(1e-300), full_matrices=False)
    return left[:, sizes > 1e-7 * sizes[0]]


def _coarse(blocks: np.ndarray) -> np.ndarray:
    return batch_means(blocks, min(BLOCKS, len(blocks) // 4))


def clear_cuts(series: np.ndarray) -> list[int]:
    """Where the mean before differs clearly from the mean after, the clearest first."""
    count = len(series)
    sizes = {}
    for cut in range(2, count - 1):
        early = series[:cut]
        late = series[cut:]
        spread = (early.var() * cut + late.var() * (count - cut)) / (count - 2) * (1 / cut + 1 / (count - cut))
        sizes[cut] = abs(late.mean() - early.mean()) / math.sqrt(spread + 1e-300)
    critical = clear(len(sizes), count - 2)
    return sorted((cut for cut in sizes if sizes[cut] > critical), key=lambda cut: -sizes[cut])


def _near(case: Case, share: float) -> str:
    place = case.record.dataset.locate(*row_in(case.residuals.spans, int(share * case.residuals.rows)))
    return f"near {place} ({share:.0%} into the record)"


def _allowing_for(case: Case, reached: float, if_it_goes_on: float) -> float:
    """A change counts at the level that it has reached. A large one is taken to go on."""
    return max(reached, if_it_goes_on) if if_it_goes_on > LARGE_FACTOR * case.loss else reached


def changing_size(case: Case) -> Iterator[Finding]:
    residuals = case.residuals
    found = []
    powers = _coarse(residuals.powers[residuals.first_comparable :])
    skipped = residuals.first_comparable / len(residuals.powers)
    for cut in clear_cuts(np.log(powers + 1e-300)):
        before = powers[:cut].mean()
        after = powers[cut:].mean()
        high = max(before, after)
        low = max(min(before, after), 1e-300)
        where = _near(case, skipped + (1 - skipped) * cut / len(powers))
        seen = f"the squared error goes from {number(before)} to {number(after)} {where}"
        loss = _allowing_for(case, high, case.loss * high / low)
        found.append(nonstationary(Assumption.STEADY_ERRORS, seen=seen, loss=loss))
    yield from sorted(found, key=lambda each: each.loss)[-1:]


def changing_mean(case: Case) -> Iterator[Finding]:
    for biases in map(_coarse, case.residuals.biases.T):
        for cut in clear_cuts(biases)[:1]:
            change = biases[cut:].mean() - biases[:cut].mean()
            seen = f"the error's mean moves by {change:+.3g} {_near(case, cut / len(biases))}"
            yield nonstationary(Assumption.STEADY_ERRORS, seen=seen, loss=case.loss + change**2)


def changing_plant(case: Case) -> Iterator[Finding]:
    drift = plant_drift(case.residuals, case.record, case.weights)
    if drift.p_value < LEVEL:
        changing = "the plant's response" if case.record.n_inputs else "the signal's dependence on its past"
        seen = (
            f"{changing} changes, which makes the squared error {number(drift.final_loss)} by the last row, "
            f"and at that rate {number(drift.later_loss)} after {int(FURTHER_SHARE * len(case.residuals.errors)):,} "
            "more"
        )
        loss = _allowing_for(case, drift.final_loss, drift.later_loss)
        yield nonstationary(Assumption.STEADY_ERRORS, seen=seen, loss=loss)


def wandering_outputs(case: Case) -> list[int]:
    """Those for which a unit root cannot be ruled out. A known generator has none, however slow it is."""
    if case.draws.evidence.knows_process:
        return []
    levels = case.residuals.levels[:, case.record.n_inputs :].T
    return [index for index, each in enumerate(levels) if np.ptp(each) and dickey_fuller(each) > UNIT_ROOT_CRITICAL]


def _drifts_by_itself(case: Case, output: int) -> bool:
    """Whether, with the inputs allowed for, its slowest pole is neither short beside the record nor clearly below 1."""
    residuals = case.residuals
    inputs = case.record.n_inputs
    levels = residuals.levels / residuals.levels.std(axis=0).clip(1e-300)
    reach = case.problem.structure.order + int(case.record.delays.max())
    lags = int(np.clip(2 + reach * len(levels) // residuals.rows, 2, max(2, len(levels) // (8 * max(inputs, 1)))))
    own = with_lags(levels[:, [inputs + output]], lags)
    driving = with_lags(levels[:, :inputs], lags) if inputs else own[:, :0]
    design = np.column_stack([own[:, 1], own[:, 1] - own[:, 2], driving, np.ones(len(own))])
    inverse = np.linalg.pinv(design, rcond=1e-10)
    coefficients = inverse @ own[:, 0]
    total, change = coefficients[:2]
    error = np.linalg.norm(own[:, 0] - design @ coefficients) * np.linalg.norm(inverse[0]) / math.sqrt(len(own))
    slowest = float(np.abs(np.roots([1, -total - change, change])).max())
    time_constants = len(levels) * (1 - slowest)
    is_clearly_stable = 1 - total > LARGE_FACTOR * NO_UNIT_ROOT * error
    return time_constants < FEWEST_TIME_CONSTANTS and not is_clearly_stable


def wandering(case: Case) -> Iterator[Finding]:
    """No predictor cancels a unit root exactly, so one breaks any bound that needs a stationary process."""
    for output in wandering_outputs(case):
        if _drifts_by_itself(case, output):
            name = case.record.dataset.outputs[output]
            seen = f"{name!r} wanders like a random walk throughout, and not because its inputs do"
            remedy = "Use difference=1, which models its changes." if case.problem.family_name else "Model its changes."
            yield nonstationary(Assumption.STATIONARY_SIGNALS, seen=seen, remedy=remedy)


def as_a_short_test(case: Case, findings: list[Finding]) -> list[Finding]:
    """After a few steps the errors differ from one part to the next, though the plant is the same. That is no drift."""
    dataset = case.record.origin.dataset
    if not dataset.inputs or dataset.has_forecasts or not any(each.code in _OF_A_SHORT_TEST for each in findings):
        return findings
    scales = np.sqrt(np.diag(dataset.moments[1]))[: len(dataset.inputs)]
    squares = [(np.diff(chunk[:, : len(scales)], axis=0) / scales) ** 2 for chunk in dataset.chunks()]
    # Kish's effective number, to which the noise on a held input adds little.
    steps = np.max(sum(each.sum(axis=0) for each in squares) ** 2 / sum((each**2).sum(axis=0) for each in squares))
    if not steps < _FEWEST_STEPS or dataset.rows > _LONGEST_TEST:
        return findings
    short = nonstationary(
        Assumption.STEADY_ERRORS,
        reason="the test is too short to carry to the long run",
        seen=f"no input makes more than about {round(steps)} step(s)",
        remedy="The plant's figures do not rest on that, and can be used where they are given. For a bound on future "
        f"errors, record at least {_FEWEST_STEPS} steps of an input.",
    )
    return [short, *(each for each in findings if each.code not in _OF_A_SHORT_TEST)]


def offsets_mismatch(case: Case) -> Iterator[Finding]:
    """For offsets that came with a model. Away from the data's mean they bias the error, which the bounds leave out."""
    if not (case.problem.offsets_came_with_model and case.matrices):
        return
    dataset = case.record.dataset
    offsets = case.record.offsets
    mean = dataset.moments[0]
    marks = np.linspace(0, dataset.rows, min(_MEAN_BATCHES, dataset.rows) + 1).astype(int)
    batches = np.diff(running_totals((chunk.T for chunk in dataset.chunks()), marks)) / np.diff(marks)
    # The offsets may themselves be the mean of a record like this one.
    error = math.sqrt(2) * batches.std(axis=1, ddof=1) / math.sqrt(batches.shape[1])
    far = np.flatnonzero(np.abs(mean - offsets) > clear(2, batches.shape[1] - 1) * error)
    if len(far):
        biases = case.matrices.errors_at(case.draws.predictors.some(32), mean - offsets) @ case.weights.T
        loss = (math.sqrt(case.loss) + math.sqrt(np.sum(biases**2, axis=1).mean())) ** 2
        # So far off, the constants describe a process that wanders about the offsets, which the data do not.
        is_large = np.any(LARGE_FACTOR * np.abs(mean - offsets)[far] > np.sqrt(np.diag(dataset.moments[1]))[far])
        yield departure(
            "offsets_mismatch",
            Assumption.RIGHT_CONSTANTS,
            "the data's mean is not at the offsets",
            "; ".join(f"{dataset.names[each]!r} has mean {mean[each]:.4g}, not {offsets[each]:.4g}" for each in far),
            "Give the offsets that the model was made with, or use data from its own operating point.",
            loss=math.inf if is_large else loss,
        )


def checked_contest(contest: Contest, differences: Callable[[np.ndarray], np.ndarray], rows: int) -> Contest:
    """`differences` sums our squared errors less the baseline's over the first so many of the `rows`."""
    marks = np.linspace(0, rows, min(BLOCKS, rows // 4) + 1).astype(int)
    totals = differences(marks)
    blocks = np.diff(totals) / np.diff(marks)
    found = []
    for cut in clear_cuts(blocks)[:1]:
        loss = contest.baseline_loss + max(blocks[:cut].mean(), blocks[cut:].mean())
        seen = f"it changes {cut / len(blocks):.0%} into the rows that were compared"
        found.append(departure("no_skill", Assumption.STEADY_ERRORS, "the lead is not steady", seen, _REMEDY, loss))
    return replace(contest, findings=tuple(found))
