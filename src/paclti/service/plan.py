"""What a monitor watches, as its certificate says."""

from dataclasses import dataclass, field

import numpy as np

from paclti.core.deployment import Deployment


@dataclass(frozen=True)
class Watched:
    """One certified horizon."""

    steps: int
    bound: float
    stretch_rows: int
    washout: int


@dataclass(frozen=True, eq=False)
class WatchPlan:
    """All that a monitor needs of its certificate but the model, so that a state file serves without it."""

    certificate: str  # the digest of its draws
    deployment: Deployment
    weights: np.ndarray
    error_covariance: np.ndarray
    watched: list[Watched]
    patience: float
    level: float
    periods: dict[str, int] = field(default_factory=lambda: {"last": 1})  # of the baselines, as in `Repeating`
