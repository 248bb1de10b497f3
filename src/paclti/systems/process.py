"""A stationary process z(t) = Σ Φ_k ξ(t−k): what the bounds need to know of the data's source."""

from typing import NamedTuple

import numpy as np

from paclti.systems.lti import Response


class Process(NamedTuple):
    """ξ is i.i.d. with mean 0 and covariance I; z is in the user's units, less its mean."""

    response: Response  # Φ, as (lag, channel, noise)
    fourth: np.ndarray  # E[vec(ξξᵀ) vec(ξξᵀ)ᵀ]

    @property
    def fourth_moment(self) -> float:
        """E‖ξ‖⁴."""
        return float(np.trace(self.fourth))

    @property
    def gamma(self) -> float:
        mean = np.eye(self.response.head.shape[-1]).ravel()
        return max(2.0, float(np.linalg.eigvalsh(self.fourth - np.outer(mean, mean))[-1]))

    @property
    def covariance(self) -> np.ndarray:
        return np.einsum("kim,kjm->ij", self.response.head, self.response.head)

    def least_spectrum(self, points: int = 2**16) -> float:
        """A lower bound on the smallest eigenvalue of Φ(ω)Φ(ω)* over all frequencies."""
        head = self.response.head
        if head.shape[2] < head.shape[1]:
            return 0.0
        points = max(points, 8 * len(head))
        on_grid = np.linalg.svd(np.fft.rfft(head, points, axis=0), compute_uv=False)[:, -1].min()
        # Between grid points a singular value moves no faster than Σ k‖Φ_k‖.
        slope = np.arange(len(head)) @ np.linalg.norm(head, axis=(1, 2))
        return float(max(0.0, on_grid - slope * np.pi / points - self.response.tail.sum()) ** 2)


def independent_fourth_moments(kurtosis: np.ndarray) -> np.ndarray:
    """`Process.fourth` for independent components with the given E ξ_i⁴."""
    size = len(kurtosis)
    eye = np.eye(len(kurtosis))
    pairings = ("ij,kl->ijkl", "ik,jl->ijkl", "il,jk->ijkl")
    tensor = np.sum([np.einsum(pairing, eye, eye) for pairing in pairings], axis=0)
    tensor[np.diag_indices(size, 4)] = kurtosis
    return tensor.reshape(size**2, size**2)
