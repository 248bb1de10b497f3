"""The covariance of a regression's gains, learned by marginal likelihood under a weak hyperprior."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from scipy.linalg import block_diag, solve_triangular
from scipy.linalg.lapack import dtpqrt, dtrtri

from paclti.data.regression import least_squares

_MOST_ROUNDS = 25  # any variances make a valid prior, so they need not settle
_SETTLED = 0.05  # the slope of the nats, for a step of one standard deviation
_FLOOR = 0.25  # of one row's noise variance: what a kernel at its floor adds to the squared error of all rows together
_WIDEST = 60.0  # the logarithm of a variance that a trial step may reach


class Kernel(NamedTuple):
    """Some gains are `shapes` times independent normals, with the log variances `usual` + `features` θ, θ ~ N(0, I).

    The variances are in units of the output's mean square.
    """

    places: np.ndarray  # of those gains among the regressors
    shapes: np.ndarray  # (gain, shape)
    usual: np.ndarray  # (shape,)
    features: np.ndarray  # (shape, hyperparameter)
    floor: float  # one over the regressors' variance, or 0 for no floor


class KernelFit(NamedTuple):
    """As one output's part of a `LagPrior`, with the gains in the order of the kernels."""

    axes: np.ndarray
    scales: np.ndarray
    gains: np.ndarray
    noise: float
    prediction_error: float
    parameters: float
    hyperparameters: float
    log_evidence: float


class _Posterior(NamedTuple):
    """Of the gains at one θ and one noise. In units of the prior, gains = block_diag(`roots`) w with w ~ N(0, I)."""

    roots: list[np.ndarray]
    shapes: list[np.ndarray]  # of each kernel, times their standard deviations, in those units
    mean: np.ndarray  # of w
    spread: np.ndarray  # a root of its covariance
    misfit: float  # the squared errors of the mean, over the noise's variance
    log_likelihood: float  # with the gains integrated out

    @property
    def parameters(self) -> float:
        return max(len(self.mean) - float(np.sum(self.spread**2)), 0.0)

    def along_shapes(self, rows: np.ndarray) -> np.ndarray:
        """From (gain, ·) to (shape, ·)."""
        parts = np.split(rows, np.cumsum([len(each) for each in self.shapes[:-1]], dtype=int))
        return np.concatenate([shapes.T @ part for shapes, part in zip(self.shapes, parts, strict=True)])

    def slopes(self) -> np.ndarray:
        """Of the log likelihood, in each shape's log variance."""
        second_moments = np.sum(self.along_shapes(np.column_stack([self.mean, self.spread])) ** 2, axis=1)
        return (second_moments - np.concatenate([np.sum(each**2, axis=0) for each in self.shapes])) / 2

    def precision(self, features: np.ndarray) -> np.ndarray:
        """Of θ: the hyperprior's, plus Fisher's information."""
        left = self.along_shapes(self.spread)
        learned = block_diag(*(each.T @ each for each in self.shapes)) - left @ left.T
        return np.asarray(np.eye(features.shape[1]) + features.T @ learned**2 @ features / 2)


def fit_kernels(root: np.ndarray, rows: int, kernels: Sequence[Kernel]) -> KernelFit:
    """`root` is a triangle, and `root`ᵀ`root` the mean square of (regressors in the kernels' order, output)."""
    features = block_diag(*(kernel.features for kernel in kernels))
    usual = np.concatenate([kernel.usual for kernel in kernels]) + math.log(root[:, -1] @ root[:, -1])
    root = root * math.sqrt(rows)
    first_noise = _first_noise(root, rows)

    def posterior(theta: np.ndarray, log_noise: float) -> _Posterior:
        variances = np.exp(np.minimum(usual + features @ theta, _WIDEST))
        return _posterior(root, rows, kernels, variances, math.exp(log_noise), _FLOOR * first_noise**2 / rows)

    # The search is in coordinates that make the posterior of (θ, ln noise) about round at its start.
    start = np.append(np.zeros(features.shape[1]), math.log(first_noise))
    precision = block_diag(posterior(start[:-1], start[-1]).precision(features), 2 * rows)
    to_point = np.linalg.inv(np.linalg.cholesky(precision)).T

    def objective(step: np.ndarray) -> tuple[float, np.ndarray]:
        point = start + to_point @ step
        theta = point[:-1]
        at = posterior(theta, point[-1])
        slopes = np.append(features.T @ at.slopes() - theta, at.misfit + at.parameters - rows)
        return theta @ theta / 2 - at.log_likelihood, -to_point.T @ slopes

    options = {"maxiter": _MOST_ROUNDS, "gtol": _SETTLED, "ftol": 0}
    found = scipy.optimize.minimize(objective, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
    point = start + to_point @ found.x
    best = posterior(point[:-1], point[-1])
    hyperparameters = float(np.sum(1 - 1 / np.linalg.eigvalsh(best.precision(features))))
    freedom = rows - best.parameters  # the likeliest noise allows for the gains, but not for the hyperparameters
    axes, scales, _ = zip(*map(np.linalg.svd, best.roots), strict=True)
    return KernelFit(
        axes=block_diag(*axes),
        scales=np.concatenate(scales),
        gains=block_diag(*best.roots) @ best.mean,
        noise=math.exp(point[-1]) * math.sqrt(freedom / max(freedom - hyperparameters, freedom / 2)),
        prediction_error=math.exp(2 * point[-1]) * (1 + best.parameters / rows),
        parameters=best.parameters,
        hyperparameters=hyperparameters,
        log_evidence=best.log_likelihood - hyperparameters,
    )


def _first_noise(root: np.ndarray, rows: int) -> float:
    """By least squares, on as many of the regressors as leave a quarter of the rows over."""
    used = min(len(root) - 1, 3 * rows // 4)
    design, output = root[:, :used], root[:, -1]
    # The triangle's own corner would be too small where a regressor stands still.
    residual = output - design @ least_squares(design, output)
    return max(float(np.linalg.norm(residual)) / math.sqrt(rows - used), 1e-12 * float(np.linalg.norm(output)))


def _posterior(
    root: np.ndarray, rows: int, kernels: Sequence[Kernel], variances: np.ndarray, noise: float, floor: float
) -> _Posterior:
    """In square-root form, which survives nearly noise-free data."""
    roots, shapes = [], []
    cuts = np.cumsum([len(kernel.usual) for kernel in kernels[:-1]], dtype=int)
    for kernel, own in zip(kernels, np.split(variances, cuts), strict=True):
        count = len(kernel.places)
        scaled = kernel.shapes * np.sqrt(own)
        least = math.sqrt(floor * kernel.floor / count + 1e-300) * np.eye(count)
        roots.append(scipy.linalg.rq(np.hstack([least, scaled]), mode="r")[:, -count:])
        shapes.append(solve_triangular(roots[-1], scaled))
    design = root @ block_diag(*roots, 1) / noise
    joint = _with_unit_prior(design)
    spread = dtrtri(joint[:-1, :-1])[0]
    mean = spread @ joint[:-1, -1]
    log_volume = np.log(np.abs(np.diag(joint)[:-1])).sum()
    log_likelihood = -0.5 * joint[-1, -1] ** 2 - log_volume - rows * math.log(noise)
    return _Posterior(roots, shapes, mean, spread, float(np.sum((design @ np.append(mean, -1)) ** 2)), log_likelihood)


def _with_unit_prior(root: np.ndarray) -> np.ndarray:
    """The triangle of `root` stacked on the identity of its gains. LAPACK uses that both are triangles."""
    size = len(root)
    identity = np.diag(np.append(np.ones(size - 1), 0))
    stacked, *_ = dtpqrt(size, min(size, 32), root, identity)
    return np.triu(stacked)
