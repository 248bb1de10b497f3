"""The Gaussian at the mode, with the Hessian there. Nothing is trained."""

import numpy as np

from paclti.posteriors.guides.guide import Approximand, Guide, GuideDraws
from paclti.sampling.target import standard_normal_density


class Laplace(Guide):
    is_trained = False

    def draw(self, approximand: Approximand, count: int, rng: np.random.Generator) -> GuideDraws:
        mode = approximand.mode
        noise = rng.standard_normal((count, len(mode.position)))
        gradient = approximand.sampler.energy(approximand.data)(mode.position)[1]
        at_peak = np.linalg.norm(gradient @ mode.root) < 0.1
        return GuideDraws(
            mode.position + noise @ mode.root.T, standard_normal_density(noise) - mode.log_volume, bool(at_peak)
        )
