"""Leave-future-out scores of our own families, with Gaussian noise of the size that the prior rows show."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import logsumexp

from paclti.core.predicted import gaussian_log_density, gaussian_log_masses
from paclti.core.predictors import errors_over
from paclti.core.scores import FutureScores, Weighed, from_draws, has_whole_outputs, rows_to_score
from paclti.data.record import count_rows
from paclti.data.regression import LaggedRows, stacked_chunks, triangle
from paclti.inference.ladder import Pool
from paclti.linear.families.family import FamilyProblem
from paclti.linear.families.gains import Conditional
from paclti.linear.families.marginal import Parameters

_BLOCK_VALUES = 128  # outputs that are predicted by one Cholesky factor
_DRAWS = 192  # at each of three temperatures
_BATCH = 64


def by_importance(problem: FamilyProblem, pool: Pool) -> FutureScores:
    """From draws of the prior, of the Bayes posterior and of one between them, as one importance sample."""
    split = rows_to_score(problem.record)
    temperatures = problem.bayes_temperature * np.array([0, 0.3, 1])
    log_z = np.array([pool.mbar.log_z(each) for each in temperatures])
    rng = problem.rng(13)

    is_whole = has_whole_outputs(problem.record)

    def batches() -> Iterator[Weighed]:
        for temperature in temperatures:
            draws = pool.resample(temperature, (_DRAWS // _BATCH, _BATCH), rng)
            systems = problem.family.systems(Parameters.of(draws), problem.record)
            for batch, loss in zip(systems.batches(_BATCH), draws.loss, strict=True):
                pieces = errors_over(batch, problem.record.origin.dataset, (*split.prior, *split.scored))
                errors, noise = np.hstack(list(pieces)), problem.likelihood_noise
                masses = gaussian_log_masses(errors, np.sqrt(np.diag(noise))).sum(axis=-1) if is_whole else None
                log_weights = -logsumexp(-np.outer(temperatures, loss) - log_z[:, None], axis=0)
                yield Weighed(log_weights, gaussian_log_density(errors, noise), masses)

    return from_draws(split, batches())


def by_recursion(problem: FamilyProblem, prior: Conditional) -> FutureScores:
    """For ARX, whose gains are Gaussian given any rows. Outputs whose noise is independent are taken one at a time."""
    family = problem.family
    record = problem.record
    split = rows_to_score(record)
    outputs = family.n_outputs
    scales = record.scales[record.n_inputs :]
    noise = problem.likelihood_noise / np.outer(scales, scales)
    lagged, direct = np.split(np.arange(family.n_gains), [family.n_states * family.n_driving])
    by_output = np.hstack(
        [lagged.reshape(family.order, outputs, -1).transpose(1, 0, 2).reshape(outputs, -1), direct.reshape(outputs, -1)]
    )
    columns = LaggedRows(np.zeros(0), 0, record.n_channels, family.order).regressors(family, family.order)
    groups = [list(range(outputs))] if problem.settings.noise_weights else [[each] for each in range(outputs)]
    scores = [np.zeros((2, count_rows(spans))) for spans in split]  # as densities, and as masses
    is_whole = has_whole_outputs(record)
    for own in groups:
        gains = by_output[own].ravel()
        # In coordinates where the prior is a unit Gaussian, so that nearly noise-free rows lose no digits.
        root = triangle(prior.root[0][gains].T).T
        belief = np.zeros(len(gains)), np.eye(len(gains))
        for learns, spans in enumerate(split):
            found = []
            for chunk in stacked_chunks(record, spans, family.order):
                for rows in np.array_split(chunk, math.ceil(len(chunk) * len(own) / _BLOCK_VALUES)):
                    design = np.einsum("ab,rc->rabc", np.eye(len(own)), rows[:, columns]).reshape(
                        len(rows) * len(own), -1
                    )
                    errors = rows[:, record.n_inputs + np.array(own)] - (design @ prior.mean[0][gains]).reshape(
                        len(rows), -1
                    )
                    if learns:
                        white, sizes, belief = _learned(belief, design @ root, errors, noise[np.ix_(own, own)])
                    else:
                        lower = np.linalg.cholesky(noise[np.ix_(own, own)])
                        white, sizes = np.linalg.solve(lower, errors.T).T, np.diag(lower)
                    sizes = sizes * scales[own]
                    densities = -(white**2) / 2 - np.log(sizes * math.sqrt(2 * math.pi))
                    found.append([densities, gaussian_log_masses(white * sizes, sizes) if is_whole else densities])
            scores[learns] += np.concatenate(found, axis=1).sum(axis=-1)
    earlier, later = scores
    masses = np.append(earlier[1], later[1]) if is_whole else None
    return FutureScores(split, earlier[0], later[0], np.full(later.shape[1], np.inf), masses)


def _learned(
    belief: tuple[np.ndarray, np.ndarray], design: np.ndarray, observed: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Each value's standardised error given those before it, that error's sd, and the belief after them all."""
    mean, covariance = belief
    spread = design @ covariance
    joint = spread @ design.T + np.kron(np.eye(len(observed)), noise)
    # Rounding may leave nearly noise-free rows short of a positive definite covariance.
    root = np.linalg.cholesky(joint + 1e-12 * np.abs(joint).max() * np.eye(len(joint)))
    innovations = solve_triangular(root, observed.ravel() - design @ mean, lower=True)
    gain = solve_triangular(root, spread, lower=True)
    return (
        innovations.reshape(observed.shape),
        np.diag(root).reshape(observed.shape),
        (mean + gain.T @ innovations, covariance - gain.T @ gain),
    )
