"""D̄₂ and KL of a Gibbs posterior from a ladder, with their errors and a diagnosis."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from paclti.common.assumptions import clear
from paclti.common.errors import InputError
from paclti.inference.diagnostics import effective_size, r_hat
from paclti.inference.mbar import Mbar, Tilt

LEAST_OVERLAP = 0.03  # the usual limit for MBAR's error to mean anything
LEAST_SHARED_DRAWS = 15  # effective ones; with fewer, a link's error cannot be estimated
LARGEST_R_HAT = 1.1  # the laxer usual limit, because a helper rung feeds only a few means
MOST_RUNGS = 40  # to bound the time; a ladder that needs more gives no divergence
_FEWEST_MOVES = 0.02  # the share of a chain's steps


@dataclass(frozen=True)
class DivergenceFigures:
    """What a summary gives of a `Divergence`."""

    log_d2: float
    log_d2_mcse: float
    kl: float
    kl_mcse: float

    @property
    def d2(self) -> float:
        return math.exp(self.log_d2) if self.log_d2 < math.log(sys.float_info.max) else math.inf


@dataclass(frozen=True)
class Divergence(DivergenceFigures):
    """How far a posterior ρ is from its prior π.

    Attributes
    ----------
    log_d2
        Ln D̄₂, where D̄₂² = E_π (ρ/π)². It is inf where the draws cannot support a number.
    kl
        E_ρ ln(ρ/π), or inf likewise.
    log_d2_mcse, kl_mcse
        Monte Carlo standard errors, allowing for autocorrelation.
    overlap
        For each pair of neighbouring rungs, from 0 (disjoint) to 1 (the same).
    pareto_k
        The tail index of a guide's weights ρ/π; None for a ladder.
    problems
        Why the estimate is not reliable, and what to change. Empty if it is.

    Examples
    --------
    >>> kl = paclti.renyi_divergence(cert.trace).kl
    """

    overlap: tuple[float, ...] = ()
    pareto_k: float | None = None
    problems: tuple[str, ...] = ()

    @property
    def reliable(self) -> bool:
        return not self.problems


class Link(NamedTuple):
    """What the draws of two neighbouring rungs say of each other."""

    low: float
    high: float
    overlap: float
    problem: str | None

    @property
    def middle(self) -> float:
        return math.sqrt(self.low * self.high) if self.low else self.high / 8


def link(rungs: Mapping[float, Tilt], low: float, high: float) -> Link:
    pair = Mbar({low: rungs[low], high: rungs[high]})
    upper = pair.shares[1]
    between = upper * pair.shares[0]
    overlap = min(1.0, float(between.sum() * (1 / pair.counts).sum()))
    result = Link(low, high, overlap, None)
    if np.ptp(upper) < 1e-6 and overlap > 0.999:
        return result
    shared = overlap * min(effective_size(series) for series in pair.by_rung(upper))
    if overlap < LEAST_OVERLAP or (overlap < 0.5 and shared < LEAST_SHARED_DRAWS):
        return result._replace(
            problem=f"The rungs at λ = {low:.4g} and {high:.4g} do not overlap enough ({overlap:.2g}, on a "
            f"scale from 0 to 1). Add rungs between them, such as λ = {result.middle:.4g}, or more draws."
        )
    # If both rungs sample their own Gibbs density, `upper` is the calibrated probability that a
    # draw came from the higher one. This is the score test of that calibration's slope.
    from_upper = np.repeat([0.0, 1.0], pair.counts)
    score = (from_upper - upper) * (upper - between @ upper / between.sum())
    if abs(score.sum()) > clear(2 * MOST_RUNGS, shared) * pair.error(score) + 1e-9:
        return result._replace(
            problem=f"The draws at λ = {low:.4g} and {high:.4g} are not from one family π·exp(−λ·loss): "
            "a chain has missed a mode, or a λ is mislabelled. Check that `loss` is not multiplied by λ, "
            "and add rungs or draws."
        )
    return result


def require_span(temperatures: list[float], inverse_temperature: float) -> None:
    listed = ", ".join(f"{temperature:g}" for temperature in temperatures)
    missing = ["0 (the prior)"] if temperatures[0] != 0 else []
    if temperatures[-1] < 2 * inverse_temperature * (1 - 1e-9):
        missing.append(f"2λ = {2 * inverse_temperature:g}")
    if missing:
        raise InputError(
            f"D̄₂ at λ = {inverse_temperature:g} needs a ladder of traces from 0 to 2λ, but the rungs are at "
            f"{listed}. Add a rung at {' and one at '.join(missing)}. An estimate without would err low."
        )


class PointEstimates(NamedTuple):
    log_d2: float
    kl: float
    mean_loss: float


def point_estimates(pooled: Mbar, inverse_temperature: float) -> PointEstimates:
    mean_loss = _mean_loss(pooled, inverse_temperature)[0]
    log_z = pooled.log_z(inverse_temperature)
    log_d2 = 0.5 * pooled.log_z(2 * inverse_temperature) - log_z
    return PointEstimates(max(log_d2, 0.0), max(-inverse_temperature * mean_loss - log_z, 0.0), mean_loss)


def log_z_error(pooled: Mbar, inverse_temperature: float) -> float:
    return pooled.error(pooled.weights(inverse_temperature) - pooled.weights(0))


def _mean_loss(pooled: Mbar, inverse_temperature: float) -> tuple[float, np.ndarray]:
    """The mean, and each draw's influence on it."""
    weights = pooled.weights(inverse_temperature)
    losses = np.where(weights > 0, pooled.mean_losses(inverse_temperature), 0)
    mean = float(weights @ losses)
    return mean, weights * (losses - mean)


def _is_stuck(rung: Tilt) -> bool:
    """A constant looks perfectly mixed to R-hat and the effective sample size."""
    if rung.slope.size:  # our own, with exact gains, whose level may rightly be constant
        return False
    return bool(np.mean(rung.level[:, 1:] != rung.level[:, :-1], axis=1).min() < _FEWEST_MOVES)


def gibbs_divergence(rungs: Mapping[float, Tilt], inverse_temperature: float) -> Divergence:
    """D̄₂² = Z(2λ) / Z(λ)² and KL = −λ E_ρ L̂ − ln Z(λ), from a ladder {λ: tilt}."""
    temperatures = sorted(rungs)
    require_span(temperatures, inverse_temperature)
    needed = 1 + int(np.searchsorted(temperatures, 2 * inverse_temperature * (1 - 1e-9)))
    temperatures = temperatures[:needed]
    if stuck := [each for each in temperatures if _is_stuck(rungs[each])]:
        problem = (
            f"A chain at λ = {stuck[0]:.4g} is stuck: its loss hardly ever changes, so it has not converged. "
            "Check its step size and its starting point, and sample again."
        )
        return Divergence(math.inf, math.inf, math.inf, math.inf, (), None, (problem,))
    links = [link(rungs, low, high) for low, high in pairwise(temperatures)]
    overlap = tuple(each.overlap for each in links)
    broken = [each for each in links if each.problem]
    problems = [each.problem for each in broken if each.problem]
    if broken and broken[0].low < inverse_temperature:
        return Divergence(math.inf, math.inf, math.inf, math.inf, overlap, None, tuple(problems))

    usable = [temperature for temperature in temperatures if not broken or temperature <= broken[0].low]
    pooled = Mbar({temperature: rungs[temperature] for temperature in usable})
    log_d2, kl, _ = point_estimates(pooled, inverse_temperature)
    at_zero, at_once, at_twice = (pooled.weights(factor * inverse_temperature) for factor in (0, 1, 2))
    log_d2_mcse = pooled.error(0.5 * (at_twice + at_zero) - at_once)
    kl_mcse = pooled.error(at_zero - at_once - inverse_temperature * _mean_loss(pooled, inverse_temperature)[1])
    for temperature in usable:
        if (disagreement := r_hat(rungs[temperature].mean_loss(inverse_temperature))) > LARGEST_R_HAT:
            problems.append(
                f"The chains at λ = {temperature:.4g} disagree on the loss (R-hat {disagreement:.2f}). "
                "Run them longer, or lower the order."
            )
    if broken:
        log_d2 = log_d2_mcse = math.inf
    return Divergence(log_d2, log_d2_mcse, kl, kl_mcse, overlap, None, tuple(problems))
