"""The Gaussian at the mode, with the Hessian there. Nothing is trained."""

import math

import numpy as np

from paclti.posteriors.guides.guide import Approximand, Guide, GuideDraws
from paclti.posteriors.guides.training import BALL, ball_noise
from paclti.sampling.target import standard_normal_density


class Laplace(Guide):
    is_trained = False

    def draw(self, approximand: Approximand, count: int, rng: np.random.Generator) -> GuideDraws:
        mode = approximand.mode
        noise = ball_noise(rng, count, len(mode.position))
        log_density = standard_normal_density(noise) - mode.log_volume - math.log(BALL)
        gradient = approximand.sampler.energy(approximand.data)(mode.position)[1]
        at_peak = np.linalg.norm(gradient @ mode.root) < 0.1
        return GuideDraws(mode.position + noise @ mode.root.T, log_density, bool(at_peak))
