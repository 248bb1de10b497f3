"""What `gibbs_model` returns."""

import warnings
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.typing import ArrayLike

from paclti.families.family import FamilyProblem
from paclti.families.joint import base_prior, joint_model
from paclti.families.marginal import Scales
from paclti.families.own_noise import target_with_own_noise


def _resolved(problem: FamilyProblem) -> tuple[FamilyProblem, Scales | None]:
    """With the noise and the scales that `certify` would use. The search for them is spared where none is needed."""
    settings = problem.settings
    needs_noise = settings.inverse_temperature == "bayes"
    if settings.prior is None:
        needs_noise |= bool(problem.prior_temperature) and settings.prior_inverse_temperature == "bayes"
        if problem.given_scale and problem.given_pole_scale and not needs_noise:
            return problem, Scales(problem.given_scale, problem.given_pole_scale)
    elif not needs_noise:
        return problem, None
    problem, target = target_with_own_noise(problem)
    return problem, None if settings.prior else target.scales


class GibbsModel:
    """A NumPyro model that remembers its data and settings, so that `bound` can take it as `model=`."""

    __name__ = "gibbs_model"

    def __init__(self, problem: FamilyProblem) -> None:
        problem, self.scales = _resolved(replace(problem, by_own_noise=False))  # its `loss` is what is certified
        self.problem = problem
        settings = problem.settings
        self._prior = settings.prior or base_prior(self.scales or Scales(1.0, 1.0))
        asked = settings.inverse_temperature
        named = {"auto": 0.0, "bayes": problem.bayes_temperature}
        self.inverse_temperature = named[asked] if isinstance(asked, str) else asked
        self._data = jax.tree.map(np.array, problem.family.loss_data(problem))

    def __call__(self, inverse_temperature: ArrayLike | None = None) -> None:
        if jnp.result_type(float) != jnp.float64:
            warnings.warn(
                "The loss needs float64. Run this model under jax.enable_x64(True).", RuntimeWarning, stacklevel=2
            )
        fresh = jax.tree.map(lambda leaf: jnp.asarray(leaf.copy()), self._data)
        settings = self.problem.settings
        # A prior of the user's own may call its sites anything, so only then are the gains recorded apart.
        hidden = ["paclti_u", "paclti_A", "paclti_C", *([] if settings.prior else ["paclti_gains"])]
        with numpyro.handlers.block(hide=hidden), numpyro.handlers.trace() as sites:
            loss = joint_model(self.problem.family, settings.max_pole, self._prior, fresh)
        for name in "AC":
            if name not in sites:
                numpyro.deterministic(name, sites[f"paclti_{name}"]["value"])
        numpyro.factor(
            "gibbs", -loss * (self.inverse_temperature if inverse_temperature is None else inverse_temperature)
        )
