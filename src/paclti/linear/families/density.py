"""The prior's density and the Gibbs posterior's mode, in the coordinates (u, gains)."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from paclti.data.regression import triangle
from paclti.inference.divergence import log_z_error
from paclti.inference.ladder import Rung
from paclti.inference.mbar import Mbar, Tilt
from paclti.inference.modes import descend
from paclti.inference.target import Target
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


def log_marginal_prior(target: Target, positions: np.ndarray) -> np.ndarray:
    """ln π of flat positions, less its normaliser."""
    if isinstance(target, MarginalTarget):
        return evaluate(target, positions, np.zeros((len(positions), target.n_gains))).log_marginal
    return -target.sampler.energy(target.data(0.0))(positions)[0]


def _spread(draws: np.ndarray) -> np.ndarray:
    """A square root of the covariance. Few draws get each entry's own variance added once, to give it full rank."""
    own = np.diag(draws.std(axis=0)) if len(draws) <= 2 * draws.shape[1] else draws[:0]
    return triangle(np.vstack([draws - draws.mean(axis=0), own])).T / math.sqrt(len(draws))


def log_prior_normaliser(target: Target, prior: Rung, rng: np.random.Generator) -> tuple[float, float]:
    """ln ∫ base prior × exp(−λ₀ L̂₀) and its error, by a bridge from a Student density to rung 0."""
    if isinstance(target, MarginalTarget) and target.is_normal(0):
        return float(target.conditional(np.zeros((1, target.dimension))).log_evidence[0]), 0.0
    half = prior.positions.shape[1] // 2
    training = np.concatenate(prior.positions[:, :half])
    held_out = prior.positions[:, half:]
    centre = training.mean(axis=0)
    root = _spread(training)
    student = scipy.stats.multivariate_t(np.zeros(target.dimension), df=7)
    log_volume = np.linalg.slogdet(root)[1]

    def excess(white: np.ndarray, log_marginal: np.ndarray) -> Tilt:
        return Tilt.of_loss((student.logpdf(white) - log_volume - log_marginal.ravel()).reshape(held_out.shape[:2]))

    white = student.rvs(held_out.size // target.dimension, random_state=rng).reshape(-1, target.dimension)
    proposed = np.nan_to_num(log_marginal_prior(target, centre + white @ root.T), nan=-1e100, neginf=-1e100)
    sampled = np.linalg.solve(root, (np.concatenate(held_out) - centre).T).T
    bridge = Mbar({0.0: excess(white, proposed), 1.0: excess(sampled, prior.statistics["lp"][:, half:])})
    return bridge.log_z(1.0), log_z_error(bridge, 1.0)


def joint_mode(target: MarginalTarget, rung: Rung, inverse_temperature: float) -> tuple[np.ndarray, np.ndarray]:
    """The most likely (u, gains). Given u the best gains are exact, so only u is searched."""
    u = np.zeros(0)
    if target.dimension:
        energy = target.profile(inverse_temperature)
        draws = np.concatenate(rung.positions)
        tried = draws[:: max(1, len(draws) // 64)]
        u = descend(energy, tried[np.argmin(energy(tried)[0])], _spread(draws))[0]
    return u, target.conditional(u[None]).gains(inverse_temperature, np.zeros((1, target.n_gains)))[0][0]
