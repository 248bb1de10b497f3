"""Data that would mislead a fit are refused here, or read rightly."""

from dataclasses import replace

import numpy as np
from scipy.stats import mannwhitneyu

from paclti.common.assumptions import LARGE_FACTOR, LEVEL, clear
from paclti.common.errors import InputError
from paclti.common.settings import Settings
from paclti.common.values import check_keys
from paclti.data.dataset import Dataset, Experiment
from paclti.data.placeholders import WithoutPlaceholders, outliers
from paclti.data.regression import with_lags
from paclti.data.rows import CHUNK_ROWS
from paclti.data.segments import rebuilt

_BREAK_LAGS = 3
_SURELY_PRIOR = 0.8  # of the prior rows: with gaps, the split moves a little


def screened(dataset: Dataset, settings: Settings) -> Dataset:
    if settings.missing:
        check_keys(settings.missing if isinstance(settings.missing, dict) else {}, dataset.names)
        marked = [
            each._replace(rows=WithoutPlaceholders(each.rows, settings.missing, dataset.names))
            for each in dataset.experiments
        ]
        dataset = rebuilt(dataset, experiments=tuple(marked))
    first = len(dataset.inputs) * dataset.has_forecasts  # whatever a forecast says is what it said
    measured = (
        [each._replace(rows=each.rows[:][:, first:]) for each in dataset.experiments] if first else dataset.experiments
    )
    spikes = outliers(measured, dataset.names[first:], len(dataset.inputs) - first, settings.real)
    for experiment in dataset.experiments[:1]:
        _refuse_interleaved_units(experiment, dataset)
    clock = dataset.clock
    if clock and clock.slots and clock.joined and _breaks_at_skips(dataset, settings):
        dataset = rebuilt(dataset, clock=replace(clock, joined=False))
    return replace(dataset, notices=tuple(dict.fromkeys([*dataset.notices, *spikes])))


def _less_phase_means(values: np.ndarray, phases: np.ndarray) -> np.ndarray:
    sums = np.stack([np.bincount(phases, column) for column in values.T], axis=1)
    return values - sums[phases] / np.bincount(phases)[phases, None]


def _refuse_interleaved_units(experiment: Experiment, dataset: Dataset) -> None:
    """Where times or labels come in groups of k, an output follows the row k before it, and not those in between."""
    clock = dataset.clock
    is_timed = clock and not clock.counts  # times that advance in every row show that there is one series
    period = round(clock.resolution / clock.step) if clock and is_timed else experiment.labelled_period
    outputs = experiment.rows[0:CHUNK_ROWS][:, len(dataset.inputs) :]
    if period < 2 or len(outputs) < 10 * period:
        return
    filled = np.where(np.isnan(outputs), np.nanmean(outputs, axis=0), outputs)
    for column in _less_phase_means(filled, np.arange(len(outputs)) % period).T:
        *between, own = (np.mean((column[lag:] - column[:-lag]) ** 2) for lag in range(1, period + 1))
        if own < min(between) * (1 - 2 * clear() / len(column) ** 0.5):
            raise InputError(
                f"The rows of {experiment.label} seem to alternate between {period} units: an output follows the row "
                f"{period} before it, and not those in between. Name the column of units with experiment=, or index a "
                "frame by unit and time. If it is one series, pass its columns as plain arrays."
            )


def _breaks_at_skips(dataset: Dataset, settings: Settings) -> bool:
    """Whether the first row after a night or a weekend is predicted much worse than the others, in the prior rows."""
    clock = dataset.clock
    assert clock
    left = min(int(dataset.rows * (_SURELY_PRIOR * settings.prior_fraction or 1) * (1 - settings.holdout)), CHUNK_ROWS)
    tables = []
    phases = []
    for index, segment in enumerate(dataset.segments):
        if len(rows := segment[0 : max(left, 0)]) > _BREAK_LAGS:
            tables.append(with_lags(rows, _BREAK_LAGS))
            phases.append((dataset.place(index).step + np.arange(_BREAK_LAGS, len(rows))) % len(clock.slots))
        left -= len(rows)
    if not tables:
        return False
    slots = np.concatenate(phases)
    follows_a_skip = (np.diff(clock.slots, prepend=clock.slots[-1] - clock.cycle) > 1)[slots]
    if follows_a_skip.all() or not follows_a_skip.any():
        return False
    # Slots' means are taken off, so that a pattern over the day or the week is no break.
    table = _less_phase_means(np.vstack(tables), slots)
    outputs = np.arange(len(dataset.inputs), len(dataset.names))
    past = np.delete(table, outputs, axis=1)
    gains = np.linalg.lstsq(past[~follows_a_skip], table[~follows_a_skip][:, outputs], rcond=None)[0]
    squares = (table[:, outputs] - past @ gains) ** 2
    after, others = squares[follows_a_skip], squares[~follows_a_skip]
    is_clear = mannwhitneyu(after, others, alternative="greater").pvalue < LEVEL
    return bool(np.any(is_clear & (after.mean(axis=0) > LARGE_FACTOR * others.mean(axis=0))))
