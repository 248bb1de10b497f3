"""`certify_model`: the entrance for one model made elsewhere."""

import functools
from dataclasses import replace
from typing import Unpack

from paclti import values
from paclti.api.certificate import Certificate
from paclti.data.tables.arrays import as_dataset
from paclti.errors import InputError
from paclti.keywords import MODEL_SETTINGS, ModelKeywords
from paclti.kinds import UserData
from paclti.posteriors.given import given_posterior
from paclti.results.new_data import seen_before
from paclti.results.verdict import summarise
from paclti.route.elsewhere import Reads, assess_elsewhere, problem_for
from paclti.route.other_models import given_model, opened, unseen_rows


def certify_model(system: UserData, y: UserData, x: UserData = None, **settings: Unpack[ModelKeywords]) -> Certificate:
    """Bound the long-run error of a model made elsewhere, on data that it was not fitted to.

    Parameters
    ----------
    system
        A python-control or SciPy system, whose simulation error is bounded; a `Predictor`, `Model` or `Certificate`,
        whose one-step error is; or the path of a saved certificate or of a file of matrices. A continuous system is
        discretised at the data's sample time.
    y, x
        As in `certify`.
    settings
        Those of `certify` that do not shape or sample a model. The prior rows only set the offsets, the weights and
        the model-free bound's choices, so `prior_fraction=0` gives the other bounds more rows.

    Returns
    -------
    Certificate
        Nothing was learned, so KL = 0 and D̄₂ = 1, and r_N pays only for the record being finite.

    Examples
    --------
    >>> later = paclti.certify_model(cert, *paclti.running_example().simulate(1000, seed=1))
    """
    values.check_keys(settings, MODEL_SETTINGS)
    stated = values.sample_time(settings.get("sample_time"))
    dataset = as_dataset(y, x, stated)
    model = given_model(system, replace(dataset, sample_time=stated or dataset.sample_time))
    predictor = model.predictor
    if predictor.offsets is not None and "offsets" in settings:
        raise InputError("The model has offsets of its own, which are kept. Leave offsets out.")
    if any(predictor.delay) and settings.get("delay") is not None:
        raise InputError("The model has a delay of its own, which is kept. Leave delay out.")
    own = {"delay": predictor.delay or None} | dict(settings) | {"sample_time": model.sample_time}
    problem = problem_for(dataset, Reads.of(predictor.system, len(dataset.inputs)), own, predictor.offsets, model.trend)
    if unseen_rows(opened(system), problem.record, "The model") != problem.record.split.scored:
        raise seen_before("The model")
    trace = assess_elsewhere(problem, functools.partial(given_posterior, predictor.system))
    return Certificate(trace, summarise(trace))
