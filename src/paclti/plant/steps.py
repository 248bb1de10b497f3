"""Whether the steps of an input all have one gain, as those of a linear plant do."""

import math
from dataclasses import replace

import numpy as np
import scipy.optimize

from paclti.common.assumptions import clear
from paclti.plant.noise import Whitening, averaged, regressed
from paclti.plant.pairs import FASTEST_LAG
from paclti.plant.process_model import ProcessModel, lagged

_MOST_STEPS = 20
_MINOR = 0.1  # of the largest move: a smaller one is no step of its own
_DIFFERENT = 1.5  # the ratio of two gains for which one figure would mislead. A judgement


def disagreeing_gains(model: ProcessModel, channel: int) -> tuple[float, float] | None:
    """The least and the greatest gain of a step in the longest stretch, if they clearly differ by much."""
    inputs, rows, output, seasons = model.stretches[0]
    moves = np.diff(inputs[:, channel], prepend=inputs[0, channel])
    steps = np.flatnonzero(np.abs(moves) > _MINOR * np.abs(moves).max())
    if not 2 <= len(steps) <= _MOST_STEPS:
        return None
    owners = np.searchsorted(steps, np.arange(len(moves)), side="right").clip(1) - 1
    pieces = [np.cumsum(moves * (owners == step)) for step in range(len(steps))]
    # With a free start, since what is left of the inputs before the record would pass for the first step's gain.
    model = replace(model, has_start=True, stretches=model.stretches[:1])
    others = [model.columns_of(other, shape)[0] for other, shape in enumerate(model.shapes) if other != channel]
    with_one_lag = replace(model, shapes=model.shapes[:, :2])

    def table(shape: np.ndarray) -> list[np.ndarray]:
        own = [lagged(each, shape[0], shape[1:])[rows] for each in pieces]
        start = with_one_lag.columns_of(channel, shape)[0][:, 1:]
        return [np.column_stack([*own, *others, start, seasons, np.ones(len(rows)), output])]

    def errors(shape: np.ndarray) -> np.ndarray:
        return (tables := table(shape))[0] @ np.append(-regressed(tables, Whitening()).coefficients, 1)

    # A dead time as long as a hold would hand each step's response to the one before it.
    highest = np.array([np.diff([*steps, len(moves)]).mean() / 2, math.log(len(moves))])
    start = highest * [0.1, 0.5]
    shape = scipy.optimize.least_squares(errors, start, bounds=([0, math.log(FASTEST_LAG)], highest), max_nfev=20).x
    found = averaged(table(shape), is_rough=True)
    gains = found.coefficients[: len(steps)]
    margins = clear(2 * len(steps)) * np.sqrt(np.diag(found.covariance)[: len(steps)])
    sizes = gains * np.sign(gains[np.argmax(np.abs(gains) - margins)])
    if (sizes - margins).max() < _DIFFERENT * max((sizes + margins).min(), 0) or (sizes <= margins).all():
        return None
    return float(gains[np.argmin(sizes + margins)]), float(gains[np.argmax(sizes - margins)])
