"""The prior's density and the Gibbs posterior's mode, in the coordinates (u, gains)."""

from typing import NamedTuple

import numpy as np

from paclti.inference.ladder import Rung, covariance_root
from paclti.inference.modes import descend
from paclti.linear.families.marginal import MarginalTarget


class Evaluated(NamedTuple):
    """For a flat batch of (u, gains)."""

    A: np.ndarray
    C: np.ndarray
    loss: np.ndarray
    log_prior: np.ndarray  # ln(base prior) − λ₀ L̂₀
    log_tilt: np.ndarray  # ln E exp(−λ L̂) over the gains, given u
    log_marginal: np.ndarray  # `log_prior` with the gains integrated out


def evaluate(target: MarginalTarget, u: np.ndarray, gains: np.ndarray, inverse_temperature: float = 0.0) -> Evaluated:
    pieces = []
    for batch in target.batches(len(u)):
        given = target.conditional(u[batch])
        w = given.whiten(gains[batch])
        marginal = target.normal_density(u[batch]) + given.log_evidence
        A, C = (np.broadcast_to(matrix, (len(batch), *matrix.shape[1:])) for matrix in (given.A, given.C))
        log_tilt = np.broadcast_to(given.tilt.log_weight(inverse_temperature), len(batch))
        pieces.append(Evaluated(A, C, given.tilt.loss(w), marginal + given.log_prior(w), log_tilt, marginal))
    return pieces[0] if len(pieces) == 1 else Evaluated(*map(np.concatenate, zip(*pieces, strict=True)))


def joint_mode(target: MarginalTarget, rung: Rung, inverse_temperature: float) -> tuple[np.ndarray, np.ndarray]:
    """The most likely (u, gains). Given u the best gains are exact, so only u is searched."""
    u = np.zeros(0)
    if target.dimension:
        energy = target.profile(inverse_temperature)
        draws = np.concatenate(rung.positions)
        tried = draws[:: max(1, len(draws) // 64)]
        u = descend(energy, tried[np.argmin(energy(tried)[0])], covariance_root(draws))[0]
    return u, target.conditional(u[None]).gains(inverse_temperature, np.zeros((1, target.n_gains)))[0][0]
