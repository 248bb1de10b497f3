"""The guides that `method` knows by name."""

from collections.abc import Callable

import numpy as np
from numpyro.infer import autoguide, init_to_mean

from paclti.posteriors.guides.guide import Approximand, Guide, GuideDraws
from paclti.posteriors.guides.training import TrainedGuide
from paclti.sampling.modes import Coordinates, Mode
from paclti.sampling.target import standard_normal_density


class Diagonal(TrainedGuide):
    """A Gaussian in which every parameter is independent."""

    def autoguide(self, model: Callable[[], None], dimension: int) -> autoguide.AutoContinuous:
        return autoguide.AutoDiagonalNormal(model, init_loc_fn=init_to_mean, init_scale=1.0)

    def coordinates(self, mode: Mode) -> Coordinates:
        """Diagonal too, so that the parameters themselves are independent."""
        return Coordinates(mode.position, np.diag(1 / np.linalg.norm(np.linalg.inv(mode.root), axis=0)))


class Full(TrainedGuide):
    """A Gaussian with a full covariance."""

    def autoguide(self, model: Callable[[], None], dimension: int) -> autoguide.AutoContinuous:
        return autoguide.AutoMultivariateNormal(model, init_loc_fn=init_to_mean, init_scale=1.0)


class Laplace(Guide):
    """The Gaussian at the mode, with the Hessian there. Nothing is trained."""

    is_trained = False

    def draw(self, approximand: Approximand, count: int, rng: np.random.Generator) -> GuideDraws:
        mode = approximand.mode
        noise = rng.standard_normal((count, len(mode.position)))
        gradient = approximand.sampler.energy(approximand.data)(mode.position)[1]
        at_peak = np.linalg.norm(gradient @ mode.root) < 0.1
        return GuideDraws(
            mode.position + noise @ mode.root.T, standard_normal_density(noise) - mode.log_volume, bool(at_peak)
        )


class Flow(TrainedGuide):
    """An inverse autoregressive flow."""

    has_cheap_inverse = False
    initial_shrinkage = 0.1  # to start near the identity, which the coordinates have made a good guess

    def autoguide(self, model: Callable[[], None], dimension: int) -> autoguide.AutoContinuous:
        hidden = [2 * dimension, 2 * dimension]
        return autoguide.AutoIAFNormal(model, init_loc_fn=init_to_mean, num_flows=2, hidden_dims=hidden)

    def learning_rate(self, dimension: int) -> float:
        return 0.01

    def draw(self, approximand: Approximand, count: int, rng: np.random.Generator) -> GuideDraws:
        if len(approximand.mode.position) == 1:  # a flow needs two dimensions
            return Full().draw(approximand, count, rng)
        return super().draw(approximand, count, rng)
