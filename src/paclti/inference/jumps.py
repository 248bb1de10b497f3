"""Proposals for Metropolis jumps: between modes, which NUTS alone would never leave, and along ridges.

They do not depend on where a chain is, so they are drawn and evaluated ahead, in bulk.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from paclti.common.kinds import PyTree
from paclti.inference.modes import MOST_MODES, Coordinates, Mode

DEGREES = 8  # of the Student proposals, whose tails must outlast the target's
_NEGLIGIBLE_NATS = 12.0
_EVEN_SHARE = 0.3  # Laplace's masses are rough, so every mode keeps a fair chance
_FITTED_SHARE = 0.75
_MOST_FITTED = 10
_MOST_DRAWS = 3000
_DRAWS_A_DIMENSION = 40  # for each fitted member
_MEMBERS = MOST_MODES + _MOST_FITTED


class StudentMixture(NamedTuple):
    """A mixture of Student densities. Member i is centres[i] + roots[i] · (a spherical one)."""

    log_chances: np.ndarray
    log_volumes: np.ndarray
    centres: np.ndarray
    roots: np.ndarray
    whiteners: np.ndarray  # the inverses of the roots

    def log_terms(self, points: PyTree, xp: PyTree = np) -> PyTree:
        """Each member's part of the density, up to a constant, as (..., member)."""
        size = points.shape[-1]
        white = (points @ self.whiteners.reshape(-1, size).T).reshape(*points.shape[:-1], -1, size)
        squared = xp.sum((white - xp.sum(self.whiteners * self.centres[:, None], axis=-1)) ** 2, axis=-1)
        return self.log_chances - self.log_volumes - (DEGREES + size) / 2 * xp.log1p(squared / DEGREES)

    def log_density(self, points: PyTree, xp: PyTree = np) -> PyTree:
        terms = self.log_terms(points, xp)
        largest = terms.max(axis=-1)
        return largest + xp.log(xp.exp(terms - largest[..., None]).sum(axis=-1))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        members = rng.choice(len(self.centres), count, p=softmax(self.log_chances))
        points = rng.standard_normal((count, self.centres.shape[1]))
        points *= np.sqrt(DEGREES / rng.chisquare(DEGREES, (count, 1)))
        for member, root in enumerate(self.roots):
            points[members == member] = points[members == member] @ root.T
        return self.centres[members] + points


def _students(chances: np.ndarray, centres: np.ndarray, roots: np.ndarray) -> StudentMixture:
    return StudentMixture(np.log(chances), np.linalg.slogdet(roots)[1], centres, roots, np.linalg.inv(roots))


def masses(modes: list[Mode]) -> np.ndarray:
    """Each mode's share by Laplace's method, and 0 where that is negligible."""
    behind = np.array([mode.log_mass for mode in modes]) - max(mode.log_mass for mode in modes)
    shares = np.exp(behind) * (behind > -_NEGLIGIBLE_NATS)
    return shares / shares.sum()


def proposal(modes: list[Mode], coordinates: Coordinates, seen: np.ndarray) -> StudentMixture:
    """In the coordinates's coordinates w: members at the modes, and others fitted to the positions `seen` so far."""
    shares = masses(modes)
    held = [mode for mode, share in zip(modes, shares, strict=True) if share]
    chances = (1 - _EVEN_SHARE) * shares[shares > 0] + _EVEN_SHARE / len(held)
    centres = coordinates.whiten(np.stack([mode.position for mode in held]))
    parts = [chances, centres, np.linalg.solve(coordinates.root, [mode.root for mode in held])]
    if count := min(_MOST_FITTED, len(seen) // (_DRAWS_A_DIMENSION * len(coordinates.root))):
        fitted = _fitted(coordinates.whiten(seen)[:: 1 + (len(seen) - 1) // _MOST_DRAWS], count)
        parts[0] = (1 - _FITTED_SHARE) * chances
        fitted[0] = _FITTED_SHARE * fitted[0]
        parts = [np.concatenate(pair) for pair in zip(parts, fitted, strict=True)]
    # Members are repeated up to a fixed number, so that one compilation serves every mixture.
    members = np.arange(_MEMBERS) % len(parts[0])
    return StudentMixture(*(each[members] for each in _students(parts[0] / np.bincount(members), *parts[1:])))


def _fitted(draws: np.ndarray, count: int) -> list[np.ndarray]:
    """Chances, centres and roots, by a few rounds of EM from slices across the widest direction."""
    size = draws.shape[1]
    widest = np.linalg.eigh(np.atleast_2d(np.cov(draws.T)))[1][:, -1]
    belonging = np.eye(count)[np.argsort(np.argsort(draws @ widest)) * count // len(draws)]
    for _ in range(1 if count == 1 else 8):
        totals = belonging.sum(axis=0) + 1e-9
        centres = belonging.T @ draws / totals[:, None]
        offsets = draws - centres[:, None]
        # One draw's worth of the coordinates's own scale (more, if rounding loses it) keeps a member from collapsing.
        scatter = (belonging.T[..., None] * offsets).mT @ offsets
        scatter += np.eye(size) * np.maximum(1, 1e-12 * scatter.max(axis=(1, 2), keepdims=True))
        parts = [
            (totals + 1) / (len(draws) + count),
            centres,
            np.linalg.cholesky(scatter / (totals + 1)[:, None, None]),
        ]
        belonging = softmax(_students(*parts).log_terms(draws), axis=1)
    return parts
