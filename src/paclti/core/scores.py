"""Leave-future-out scores: each scored row's log density under the posterior given the rows before it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from paclti.core.predictors import squared
from paclti.data.dataset import Dataset
from paclti.data.landmarks import checksum
from paclti.data.record import Record, Split, last_rows

MOST_ROWS = 5000  # scored rows: on so many, a lead of a fiftieth of a nat a row shows
_PLANNING_ROWS = 2000  # prior ones, which only set a comparison's cut


class FutureScores(NamedTuple):
    split: Split  # the last prior rows, and the first scored ones
    earlier: np.ndarray  # on those prior rows, by the posterior given all of them. They only plan a comparison
    later: np.ndarray
    effective_draws: np.ndarray  # behind the sum of the later scores up to each row; infinite if they are exact


def rows_to_score(record: Record) -> Split:
    first = []
    left = MOST_ROWS
    for span in record.split.scored:
        if left > 0:
            first.append(span._replace(stop=min(span.stop, span.start + left)))
        left -= span.rows
    return Split(tuple(last_rows(record.split.prior, _PLANNING_ROWS)), tuple(first))


def from_draws(split: Split, batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> FutureScores:
    """s_t = ln Z_t − ln Z_{t−1}, where Z_t is the mean under π of the likelihood of the scored rows up to t.

    Each batch has some draws' log weights under π, and their log densities (draw, row) on all rows of `split`.
    """
    before = split.prior_rows
    earlier, log_z, log_squares = (np.array(-np.inf) for _ in range(3))
    for log_weights, log_densities in batches:
        log_densities = np.nan_to_num(log_densities, nan=-1e100, neginf=-1e100)
        running = np.cumsum(np.column_stack([log_weights, log_densities[:, before:]]), axis=1)
        earlier = np.logaddexp(earlier, logsumexp(log_weights[:, None] + log_densities[:, :before], axis=0))
        log_z = np.logaddexp(log_z, logsumexp(running, axis=0))
        log_squares = np.logaddexp(log_squares, logsumexp(2 * running, axis=0))
    return FutureScores(split, earlier - log_z[0], np.diff(log_z), np.exp(2 * log_z - log_squares)[1:])


def gaussian_log_density(errors: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Over the last axis."""
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    return np.linalg.slogdet(whitening / math.sqrt(2 * math.pi))[1] - squared(errors, whitening) / 2


def scores_group(scores: FutureScores, record: Record, dataset: Dataset) -> xr.Dataset:
    """Rows are counted through all experiments of `dataset`, whose outputs are known by their checksum."""
    firsts = np.cumsum([0, *(len(each.rows) for each in dataset.experiments)])
    places = [(dataset.place(span.segment), span) for span in (*scores.split.prior, *scores.split.scored)]
    rows = np.concatenate(
        [firsts[place.experiment] + place.row + np.arange(span.start, span.stop) for place, span in places]
    )
    values = {
        "log_score": np.append(scores.earlier, scores.later),
        "is_scored": np.arange(len(rows)) >= len(scores.earlier),
        "effective_draws": np.append(np.full(len(scores.earlier), np.inf), scores.effective_draws),
    }
    variables = {name: ("row", each) for name, each in values.items()}
    outputs = checksum((each.rows for each in dataset.experiments), first_column=record.n_inputs)
    return xr.Dataset(variables, {"row": rows}, {"outputs_sha256": outputs})
