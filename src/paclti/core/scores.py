"""Leave-future-out scores: each scored row's log density under the posterior given the rows before it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from paclti.core.predictors import Predictors, over
from paclti.data.dataset import Dataset
from paclti.data.landmarks import checksum
from paclti.data.record import Record, Split, last_rows

_GUIDE_DRAWS = 64
MOST_ROWS = 5000  # scored rows: on so many, a lead of a fiftieth of a nat a row shows
_PLANNING_ROWS = 2000  # prior ones, on which a comparison is only planned


class FutureScores(NamedTuple):
    split: Split  # the last prior rows, and the first scored ones
    earlier: np.ndarray  # on those prior rows, by the posterior given all of them. They only plan a comparison
    later: np.ndarray
    effective_draws: np.ndarray  # behind the sum of the later scores up to each row; infinite if they are exact
    masses: np.ndarray | None = None  # (row,): the scores of both kinds as probabilities, if the outputs are whole
    is_whole: bool = False  # whether the scores are of probabilities themselves
    draws: np.ndarray | None = None  # (draw, row), for a guide: it has no such scores, so these are its draws' own
    kl: float = 0.0  # what a guide pays for having seen the rows


class Weighed(NamedTuple):
    """Some draws, on all rows that are scored."""

    log_weights: np.ndarray  # under π
    log_densities: np.ndarray  # (draw, row), NaN where the model leaves a row out
    log_masses: np.ndarray | None = None  # likewise, of the outputs as whole numbers


def has_whole_outputs(record: Record) -> bool:
    return not any((chunk[:, record.n_inputs :] % 1).any() for chunk in record.origin.dataset.chunks())


def rows_to_score(record: Record) -> Split:
    first = []
    left = MOST_ROWS
    for span in record.split.scored:
        if left > 0:
            first.append(span._replace(stop=min(span.stop, span.start + left)))
        left -= span.rows
    return Split(tuple(last_rows(record.split.prior, _PLANNING_ROWS)), tuple(first))


def from_draws(split: Split, batches: Iterable[Weighed]) -> FutureScores:
    """s_t = ln Z_t − ln Z_{t−1}, where Z_t is the mean under π of the likelihood of the scored rows up to t."""
    before = split.prior_rows
    earlier, log_z, log_squares, masses = (np.array(-np.inf) for _ in range(4))
    is_left_out = np.array(False)
    for log_weights, log_densities, log_masses in batches:
        is_left_out = is_left_out | np.isnan(log_densities).any(axis=0)
        log_densities = np.nan_to_num(log_densities, nan=0, neginf=-1e100)
        running = np.cumsum(np.column_stack([log_weights, log_densities[:, before:]]), axis=1)
        earlier = np.logaddexp(earlier, logsumexp(log_weights[:, None] + log_densities[:, :before], axis=0))
        log_z = np.logaddexp(log_z, logsumexp(running, axis=0))
        log_squares = np.logaddexp(log_squares, logsumexp(2 * running, axis=0))
        if log_masses is not None:
            with np.errstate(invalid="ignore"):  # a distribution without a `cdf` has none
                masses = np.logaddexp(
                    masses, logsumexp(np.pad(running[:, :-1], ((0, 0), (before, 0)), "edge") + log_masses, axis=0)
                )
    scores = np.where(is_left_out, np.nan, np.append(earlier - log_z[0], np.diff(log_z)))
    found = masses - np.pad(log_z[:-1], (before, 0), "edge") + 0 * scores if masses.ndim else None
    return FutureScores(split, scores[:before], scores[before:], np.exp(2 * log_z - log_squares)[1:], found)


def of_a_guide(draws: Predictors, record: Record, kl: float) -> FutureScores:
    """The mean of its draws' log densities. Their sum less `kl` is at most what the sampled posterior scores."""
    split = rows_to_score(record)
    some = draws.some(_GUIDE_DRAWS)
    pieces = over(
        some,
        record.origin.dataset,
        (*split.prior, *split.scored),
        lambda *given: some.predicted(*given).log_densities(),
    )
    by_draw = np.concatenate(list(pieces), axis=1).clip(-1e100)
    earlier, later = np.split(by_draw.mean(axis=0), [split.prior_rows])
    return FutureScores(
        split, earlier, later, np.full(len(later), np.inf), None, bool(np.any(draws.support.is_whole)), by_draw, kl
    )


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
    variables: dict[str, Any] = {name: ("row", each) for name, each in values.items()}
    if scores.masses is not None:
        variables["log_mass"] = "row", scores.masses
    if scores.draws is not None:
        variables["draws_log_score"] = ("some_draws", "row"), scores.draws
    outputs = checksum((each.rows for each in dataset.experiments), first_column=record.n_inputs)
    return xr.Dataset(
        variables, {"row": rows}, {"outputs_sha256": outputs, "is_whole": int(scores.is_whole), "kl": scores.kl}
    )
