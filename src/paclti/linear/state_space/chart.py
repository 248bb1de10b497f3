"""Straight coordinates around one predictor, for sampling.

With several outputs, a sharp posterior is a thin curved sheet in u, along which NUTS needs hundreds of steps. Near a
centre whose [C; A] has orthonormal columns F, every pair but a null set is similar to exactly one F + N x, where N
completes F to an orthogonal matrix. In x the same posterior is nearly Gaussian. Here `max_pole` is 1.
"""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from paclti.linear.state_space.lattice import cross_gramian, in_lattice_basis, observability_gramian

Gramian = Callable[[np.ndarray, np.ndarray], np.ndarray]  # the observability Gramian of (A, C)


class Located(NamedTuple):
    stacked: np.ndarray  # C above A, in the lattice's basis
    lengths: np.ndarray  # of the rows of u
    log_jacobian: np.ndarray  # ln |∂u/∂x| less a constant, and −inf where x is not a stable pair


class Chart(NamedTuple):
    """Coordinates x are flat, and may have leading axes."""

    centre: np.ndarray  # F
    normals: np.ndarray  # N
    poles: np.ndarray  # of the centre

    @classmethod
    def around(cls, A: np.ndarray, C: np.ndarray) -> "Chart":
        centre = np.vstack([C, A])
        return cls(centre, null_space(centre.T), np.linalg.eigvals(A).astype(complex))

    def coordinates(self, A: np.ndarray, C: np.ndarray) -> np.ndarray:
        outputs = self.normals.shape[1]
        basis = cross_gramian(self.centre[outputs:], self.centre[:outputs], A, C)
        x = self.normals.T @ np.concatenate([C, basis @ A], axis=-2) @ np.linalg.inv(basis)
        return x.reshape(*x.shape[:-2], -1)

    def locate(self, x: np.ndarray, gramian_of: Gramian = observability_gramian, xp: ModuleType = np) -> Located:
        """Both u and x cut across the orbits of changes of basis, so the Jacobian is a ratio of two densities.

        They are those of the one measure on pairs that no change of basis alters, dA dC / det(Gramian)^(outputs/2).
        With λ⁰ the centre's poles, λ those at x, O its observability Gramian, p outputs, n states and rⱼ the length of
        row j = 1 … n of u,

            |∂u/∂x| ∝ det(O)^(−p/2) ∏ᵢⱼ (1 − λ⁰ᵢλⱼ) / [∏_{i≤j} (1 − λᵢλⱼ) ∏ⱼ (tanh rⱼ / rⱼ)^(p−1) sech(rⱼ)^(n+1−j)].
        """
        states = self.centre.shape[1]
        outputs = self.normals.shape[1]
        stacked = self.centre + self.normals @ x.reshape(*x.shape[:-1], outputs, states)
        poles = xp.linalg.eigvals(stacked[..., outputs:, :])
        is_stable = xp.abs(poles).max(axis=-1) < 1
        stacked = xp.where(is_stable[..., None, None], stacked, self.centre)  # or the Gramian's sum would not end
        A = stacked[..., outputs:, :]
        C = stacked[..., :outputs, :]
        gramian = gramian_of(A, C)
        stacked = in_lattice_basis(A, C, gramian, xp)
        cosines = xp.linalg.diagonal(stacked)
        sines = xp.sqrt(xp.maximum(1 - cosines**2, 1e-14))
        lengths = xp.arcsinh(sines / cosines)

        def gaps(first: np.ndarray) -> np.ndarray:
            return xp.log(xp.abs(1 - first[..., :, None] * poles[..., None, :]))

        in_x = gaps(self.poles).sum(axis=(-2, -1)) - outputs / 2 * xp.linalg.slogdet(gramian)[1]
        by_row = (outputs - 1) * xp.log(sines / lengths) + np.arange(states, 0, -1) * xp.log(cosines)
        in_u = xp.triu(gaps(poles)).sum(axis=(-2, -1)) + by_row.sum(axis=-1)
        return Located(stacked, lengths, xp.where(is_stable, in_x - in_u, -xp.inf))
