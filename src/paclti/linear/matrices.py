"""The `Matrices` of linear systems."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from scipy.signal import fftconvolve

from paclti.core.deployment import Deployment, Widening
from paclti.core.losses import Losses
from paclti.core.matrices import Carrying, Matrices
from paclti.core.predictors import Predictors
from paclti.core.problem import Problem
from paclti.core.residuals import Residuals
from paclti.linear.filters import Filter, Linear, Systems, linear_form
from paclti.linear.forecast import carried_forward, noise_variance
from paclti.linear.lti import delayed, spectral_radius
from paclti.linear.mixture import LinearMixture
from paclti.linear.predictor import complement
from paclti.linear.variables import linear_groups, linear_variables

_LONGEST_MEASURED = 512  # steps ahead; further ones keep that widening
_START_UP_SAMPLES = 300  # places in the record, which give an RMS to about 4%


class LinearMatrices(Matrices):
    def states(self, predictors: Predictors) -> int:
        return _systems(predictors).system.A.shape[-1]

    def pole_radii(self, predictors: Predictors) -> np.ndarray:
        return spectral_radius(_systems(predictors).flat.A)

    def errors_at(self, predictors: Predictors, level: np.ndarray) -> np.ndarray:
        return linear_form(predictors).error_filter.head.sum(axis=1) @ level

    def variables(self, problem: Problem, draws: Losses, with_matrices: bool) -> xr.Dataset:
        return linear_variables(problem, draws, with_matrices)

    def groups(
        self, problem: Problem, sources: Mapping[str, Losses], models: Mapping[str, Losses]
    ) -> dict[str, xr.Dataset]:
        return linear_groups(problem, sources, models)

    def carrying(self, problem: Problem, average: Predictors, residuals: Residuals) -> Carrying:
        linear = linear_form(average)
        return Carrying(
            _widening(linear, residuals.errors, problem.settings.difference), _start_up(problem, residuals, linear)
        )

    def as_stored(self, predictors: Predictors) -> Linear:
        linear = linear_form(predictors)
        return linear.folded if isinstance(linear, Systems) else linear

    def mixture(
        self, average: Predictors, draws: Predictors, deployment: Deployment, covariance: np.ndarray
    ) -> LinearMixture:
        assert isinstance(average, Filter)
        return LinearMixture.of(average, draws if isinstance(draws, Systems) else None, deployment, covariance)


def _systems(predictors: Predictors) -> Systems:
    assert isinstance(predictors.linear, Systems)
    return predictors.linear


def _start_up(problem: Problem, residuals: Residuals, linear: Linear) -> np.ndarray:
    """(row, output): the RMS of what the rows before a start would have added to each prediction after it."""
    record = problem.record
    signals = residuals.signals
    head = delayed(complement(linear.error_filter.head[0]), record.delays)[
        : min(residuals.settling + 1, len(signals) // 2)
    ]
    if len(head) < 2:
        return np.zeros((0, record.n_outputs))
    ends = np.linspace(len(head), len(signals) - 1, _START_UP_SAMPLES).astype(int)
    parts = np.einsum("koc,skc->sko", head, signals[ends[:, None] - np.arange(len(head))])
    unseen = np.sqrt(np.mean(np.cumsum(parts[:, :0:-1], axis=1) ** 2, axis=0))[::-1]
    # The first differences after a start are unknown too.
    return np.vstack([np.repeat(unseen[:1], problem.settings.difference, axis=0), unseen])


def _widening(linear: Linear, errors: np.ndarray, difference: int) -> Widening:
    """Errors that are not white add up faster than the model says."""
    longest = int(np.clip(len(errors) // 4, 1, _LONGEST_MEASURED))
    horizons = [2**power for power in range(longest.bit_length())]
    with np.errstate(over="ignore", invalid="ignore"):  # the implied plant may be unstable
        carried = carried_forward(linear.error_filter.head[0], horizons[-1], difference)
        implied = noise_variance(carried, errors.T @ errors / len(errors))
        measured = [
            np.mean(fftconvolve(errors[:, None], carried[:steps], "valid", axes=0).sum(axis=-1) ** 2, axis=0)
            for steps in horizons
        ]
        factors = np.nan_to_num(measured / implied[np.array(horizons) - 1], nan=1.0, posinf=1.0)
    return Widening(horizons, np.maximum(factors, 1).tolist())
