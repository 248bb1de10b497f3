"""A predictor family under a prior of the user's own, where the gains cannot be integrated out."""

import functools

import numpy as np

from paclti.families.family import FamilyProblem
from paclti.families.joint import Prior, joint_model
from paclti.families.marginal import Parameters
from paclti.sampling.compiled import on_device
from paclti.sampling.target import Draws
from paclti.sampling.user_model import ModelTarget


class OwnPriorTarget(ModelTarget):
    def __init__(self, problem: FamilyProblem, prior: Prior) -> None:
        model = functools.partial(joint_model, problem.family, problem.settings.max_pole, prior)
        super().__init__(model, on_device(problem.family.loss_data(problem)), problem.settings.seed)

    def complete(self, positions: np.ndarray, inverse_temperature: float, rng: np.random.Generator) -> Draws:
        draws = super().complete(positions, inverse_temperature, rng)
        ours = {name: draws.values[f"paclti_{name}"] for name in Parameters._fields}
        theirs = {
            name: each for name, each in draws.values.items() if name.removeprefix("paclti_") not in (*ours, *"BKD")
        }
        return draws._replace(values=ours | theirs)
