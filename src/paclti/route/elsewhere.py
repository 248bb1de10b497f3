"""The route for predictors that were made elsewhere."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from paclti.checks.drift import offsets_mismatch
from paclti.data.dataset import Dataset
from paclti.errors import InputError
from paclti.evidence.evidence import Evidence
from paclti.families.family import Problem
from paclti.posteriors.posterior import Posterior
from paclti.results.trace import Trace
from paclti.route.assess import assess
from paclti.route.fitting import gather_evidence
from paclti.route.problem import prepare
from paclti.settings import Settings
from paclti.systems.lti import StateSpace
from paclti.threads import single_threaded_blas

_STAND_IN_LAGS = 3


def problem_for(dataset: Dataset, systems: StateSpace, keywords: dict[str, Any], offsets: np.ndarray | None) -> Problem:
    """A short ARX family stands in for the systems: only what they may read matters to the record."""
    inputs = len(dataset.inputs)
    structure = {
        "order": min(systems.A.shape[-1], _STAND_IN_LAGS),
        "family": "arx",
        "past_outputs": bool(systems.B[..., inputs:].any()) or not inputs,
        "feedthrough": bool(systems.D.any()),
        "prior_inverse_temperature": 0,  # we taught it nothing
    }
    settings = Settings.from_keywords(keywords | structure)
    has_stated_mean = settings.generator or settings.limits
    if offsets is not None and not has_stated_mean:
        settings = replace(settings, offsets=dict(zip(dataset.names, offsets.tolist(), strict=True)))
    problem = prepare(dataset, settings)
    if offsets is not None and not np.allclose(offsets, problem.record.offsets, rtol=1e-9, atol=1e-12):
        raise InputError(
            f"The model's offsets are {offsets.tolist()}, but the generator's or limits' mean is "
            f"{problem.record.offsets.tolist()}, and any other would put a bias into the error that the bounds leave "
            "out. Give the model that mean, or leave the generator or limits out."
        )
    return problem


def assess_elsewhere(
    problem: Problem, method: Callable[[Problem, Evidence], Posterior], offsets_are_stated: bool
) -> Trace:
    with single_threaded_blas():
        posterior = method(problem, gather_evidence(problem))
        if offsets_are_stated:
            posterior = replace(posterior, notices=(*posterior.notices, *offsets_mismatch(problem.record)))
        return assess(problem, posterior)
