"""`certify_model`: the entrance for one model made elsewhere."""

import functools
import os
from typing import Any

import numpy as np

from paclti import values
from paclti.api.certificate import Certificate
from paclti.data.arrays import as_dataset
from paclti.errors import InputError
from paclti.posteriors.given import given_posterior
from paclti.readers.model_file import read_model
from paclti.results.verdict import summarise
from paclti.route.elsewhere import assess_elsewhere, problem_for
from paclti.settings import MODEL_SETTINGS
from paclti.systems.foreign import foreign_model


def certify_model(system: Any, y: Any, x: Any = None, **settings: Any) -> Certificate:
    """Bound the long-run error of a model made elsewhere, on data that it was not fitted to.

    Args:
        system: a python-control or SciPy system, whose simulation error is bounded; a `Predictor` or `Model`, whose
            one-step error is; or the path of a TOML or MATLAB file with its matrices. A continuous system is
            discretised at the data's sample time.
        y, x: as in `certify`.
        settings: those of `certify` that do not shape or sample a model. The prior rows only set the offsets,
            the weights and the model-free bound's choices, so `prior_fraction=0` gives the other bounds more rows.
    """
    values.check_keys(settings, MODEL_SETTINGS)
    stated = values.sample_time(settings.get("sample_time"))
    dataset = as_dataset(y, x, stated)
    if hasattr(system, "baseline") and np.ptp(system.baseline(10**4), axis=0).any():
        raise InputError(
            "This model has seasons or a drift, which its matrices leave out. Use its certificate's validate."
        )
    given = read_model(system) if isinstance(system, str | os.PathLike) else system
    predictor, sample_time = foreign_model(
        given, len(dataset.inputs), len(dataset.outputs), stated or dataset.sample_time
    )
    if predictor.offsets is not None and "offsets" in settings:
        raise InputError("The model has offsets of its own, which are kept. Leave offsets out.")
    if any(predictor.delay) and settings.get("delay") is not None:
        raise InputError("The model has a delay of its own, which is kept. Leave delay out.")
    own = {"delay": predictor.delay or None} | settings | {"sample_time": sample_time}
    problem = problem_for(dataset, predictor.system, own, predictor.offsets)
    method = functools.partial(given_posterior, predictor.system)
    trace = assess_elsewhere(problem, method)
    return Certificate(trace, summarise(trace))
