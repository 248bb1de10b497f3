"""A Gaussian in which every parameter is independent."""

from collections.abc import Callable

import numpy as np
from numpyro.infer import autoguide, init_to_mean

from paclti.posteriors.guides.training import TrainedGuide
from paclti.sampling.modes import Coordinates, Mode


class Diagonal(TrainedGuide):
    def autoguide(self, model: Callable[[], None], dimension: int) -> autoguide.AutoContinuous:
        return autoguide.AutoDiagonalNormal(model, init_loc_fn=init_to_mean, init_scale=1.0)

    def coordinates(self, mode: Mode) -> Coordinates:
        """Diagonal too, so that the parameters themselves are independent."""
        return Coordinates(mode.position, np.diag(1 / np.linalg.norm(np.linalg.inv(mode.root), axis=0)))
