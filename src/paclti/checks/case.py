"""What a check may look at."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from paclti.bounds.claim import Claim
from paclti.bounds.rule import Sample
from paclti.core.losses import Losses
from paclti.core.matrices import Matrices
from paclti.core.problem import Problem
from paclti.core.residuals import Residuals, settled_residuals
from paclti.data.record import Record
from paclti.data.regression import LaggedRows, long_regression, with_lags

FEWEST_LAGS = 10  # of the regressions that look for feedback and tied inputs


class Regression(NamedTuple):
    """The errors, regressed on the past."""

    innovations: np.ndarray
    lags: int
    gain: np.ndarray  # for each output, the share of its error that the permitted past explains
    p_value: np.ndarray
    feedthrough_gain: np.ndarray
    share_left: float  # of the rows' freedom, after this fit and the predictor's own


@dataclass(frozen=True, eq=False)
class Recorded:
    """The rows as they were recorded, whatever is fitted to them. Seasons and differences can hide feedback."""

    problem: Problem

    @cached_property
    def record(self) -> Record:
        """They are only centred and scaled."""
        mean, covariance = self.problem.record.origin.dataset.moments
        return replace(
            self.problem.record.as_recorded(), offsets=mean, scales=np.sqrt(np.diag(covariance)).clip(1e-150)
        )

    @cached_property
    def table(self) -> LaggedRows:
        """Beside their own past."""
        return long_regression(self.record, self.record.whole, FEWEST_LAGS)


@dataclass(frozen=True, eq=False)
class Case:
    """A posterior's errors at one horizon, and the claim that is made of them."""

    problem: Problem
    sample: Sample
    claim: Claim
    recorded: Recorded
    matrices: Matrices | None  # None unless the predictors are linear

    @property
    def record(self) -> Record:
        return self.problem.record

    @property
    def draws(self) -> Losses:
        return self.sample.posterior

    @property
    def weights(self) -> np.ndarray:
        return self.draws.evidence.weights

    @property
    def innovations(self) -> dict[str, np.ndarray]:
        """Of each output that counts in the loss."""
        named = zip(
            self.record.dataset.outputs, self.regression.innovations.T, np.abs(self.weights).sum(axis=0), strict=True
        )
        return {name: series for name, series, counts in named if counts}

    @property
    def loss(self) -> float:
        return self.claim.empirical_loss

    @cached_property
    def residuals(self) -> Residuals:
        weights = self.weights
        parameters = self.problem.parameters_per_output
        return settled_residuals(self.record, self.draws.average, weights, self.draws.scores.loss(weights), parameters)

    @cached_property
    def regression(self) -> Regression:
        signals = self.residuals.signals
        errors = self.residuals.errors
        family = self.problem.structure
        signals = signals / np.where(signals.std(axis=0) > 0, signals.std(axis=0), 1)
        lags = int(np.clip(len(errors) // (10 * signals.shape[1]), 1, 12))
        wanted = errors[lags:]

        def left(*parts: np.ndarray) -> tuple[np.ndarray, int]:
            design = np.column_stack([np.ones(len(wanted)), *parts])
            solution, _, rank, _ = np.linalg.lstsq(design, wanted, rcond=1e-10)
            return wanted - design @ solution, len(wanted) - int(rank)

        # An inputs-only predictor's errors are rightly coloured, so their own past is not held against it.
        base = [] if family.past_outputs else [with_lags(errors[:-1] / errors.std(axis=0), lags - 1)]
        past = [*base, with_lags(signals[:-1, : family.n_driving], lags - 1)]
        fits = left(*base), left(*past), left(*past, signals[lags:, : family.n_inputs])
        before, after, direct = (np.sum(rest**2, axis=0) / max(free, 1) for rest, free in fits)
        # The predictor is not a least-squares fit to these rows, so its parameters count as freedom too.
        used = fits[0][1] - fits[1][1] + self.problem.parameters_per_output
        free = max(fits[1][1], 1)
        ratio = (before * fits[0][1] - after * free) / used / after
        return Regression(
            fits[1][0],
            lags,
            1 - after / before,
            fdtrc(used, free, ratio.clip(0)),
            1 - direct / after,
            max(free - self.problem.effective_parameters, 1) / len(wanted),
        )
