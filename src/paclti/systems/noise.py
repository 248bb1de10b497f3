"""Laws of noise, each scaled to mean 0 and variance 1."""

import math
from typing import NamedTuple

import numpy as np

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
