"""An inverse autoregressive flow."""

from collections.abc import Callable

import numpy as np
from numpyro.infer import autoguide, init_to_mean

from paclti.posteriors.guides.full import Full
from paclti.posteriors.guides.guide import Approximand, GuideDraws
from paclti.posteriors.guides.training import TrainedGuide


class Flow(TrainedGuide):
    has_cheap_inverse = False
    initial_shrinkage = 0.1  # to start near the identity, which the coordinates has made a good guess

    def autoguide(self, model: Callable[[], None], dimension: int) -> autoguide.AutoContinuous:
        hidden = [2 * dimension, 2 * dimension]
        return autoguide.AutoIAFNormal(model, init_loc_fn=init_to_mean, num_flows=2, hidden_dims=hidden)

    def learning_rate(self, dimension: int) -> float:
        return 0.01

    def draw(self, approximand: Approximand, count: int, rng: np.random.Generator) -> GuideDraws:
        if len(approximand.mode.position) == 1:  # a flow needs two dimensions
            return Full().draw(approximand, count, rng)
        return super().draw(approximand, count, rng)
