"""A stationary linear process z(t) = Σ Φ_k ξ(t−k): the laws of its noise, its response, and limits that a user
states."""

import math
import os
from dataclasses import asdict, dataclass, fields
from typing import NamedTuple

import numpy as np

from paclti.common import values
from paclti.common.errors import InputError
from paclti.common.kinds import Json
from paclti.linear.lti import Response

_KURTOSIS = {"gaussian": 3.0, "uniform": 1.8, "two-point": 1.0, "laplace": 6.0}


LAWS = (*_KURTOSIS, "student")


class Noise(NamedTuple):
    law: str
    df: float = math.inf

    @property
    def kurtosis(self) -> float:
        return 3 + 6 / (self.df - 4) if self.law == "student" else _KURTOSIS[self.law]

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        match self.law:
            case "uniform":
                return rng.uniform(-math.sqrt(3), math.sqrt(3), shape)
            case "two-point":
                return rng.choice([-1.0, 1.0], shape)
            case "laplace":
                return rng.laplace(0, math.sqrt(0.5), shape)
            case "student":
                return rng.standard_t(self.df, shape) * math.sqrt(1 - 2 / self.df)
        return rng.standard_normal(shape)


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


@dataclass(frozen=True)
class Limits:
    """Upper limits on z(t) = Σ Φ_k ξ(t−k), the inputs and outputs less their means.

    Attributes
    ----------
    l1
        At least Σ‖Φ_k‖, in the data's units.
    l1_moment
        At least Σ k‖Φ_k‖.
    fourth_moment
        At least E‖ξ‖⁴; m(m + 2) for m Gaussian noises.
    gamma
        At least max(2, largest eigenvalue of Cov(vec ξξᵀ)); 2 for Gaussian noise.
    input_mean, output_mean
        The true means, zero by default.

    Examples
    --------
    >>> limits = paclti.running_example().limits()
    """

    l1: float
    l1_moment: float
    fourth_moment: float
    gamma: float
    input_mean: tuple[float, ...] | None = None
    output_mean: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        for name, least in (("l1", 0), ("l1_moment", 0), ("fourth_moment", 1), ("gamma", 2)):
            value = values.positive(name, getattr(self, name), zero=name == "l1_moment")
            if value < least:
                raise InputError(f"{name} is {value:g}, but no noise has it below {least}. Raise it.")
            object.__setattr__(
                self, name, values.within(name, value, values.SIZES[0] * (name == "l1"), values.SIZES[1])
            )
        for name in ("input_mean", "output_mean"):
            if (mean := getattr(self, name)) is not None:
                listed = np.ravel(values.numeric(name, mean, "a list")).tolist()
                object.__setattr__(self, name, tuple(listed))

    @classmethod
    def from_dict(cls, keys: Json) -> "Limits":
        names = [field.name for field in fields(cls)]
        values.check_keys(keys, names, required=names[:4])
        return cls(**keys)

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str]) -> "Limits":
        return values.from_toml(path, "limits", cls.from_dict)

    def to_dict(self) -> Json:
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in given.items()}
