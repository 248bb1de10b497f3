"""The public functions that make a certificate, or read a divergence."""

import inspect
import re
import textwrap
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields, replace
from typing import Any, TypeVar

from paclti.api import forecasters
from paclti.api.certificate import Certificate, Making
from paclti.api.other_models import given_model, seen_rows
from paclti.api.problems import Reads, problem_for, problem_of
from paclti.assessment.groups import prior_groups
from paclti.certificate.codec import to_json
from paclti.certificate.trace import is_ours
from paclti.certificate.verdict import summarise
from paclti.common import values
from paclti.common.errors import InputError, seen_before
from paclti.common.kinds import ArviZTrace, Keywords, UserData
from paclti.common.names import BOUNDS, EXTERNAL, FORECASTER, FORECASTS, GIVEN, NUMPYRO
from paclti.common.output import FilePath
from paclti.common.settings import MODEL_SETTINGS, SETTINGS, Settings
from paclti.common.threads import single_threaded_blas
from paclti.data.arrays import as_dataset, by_name
from paclti.data.segments import MOST_LINEAR_CHANNELS, check_channel_count
from paclti.forecasters.own_code import Forecaster
from paclti.inference.divergence import Divergence, gibbs_divergence
from paclti.inference.mbar import Tilt
from paclti.inference.traces import as_trace, copied, groups_of, loss_of
from paclti.linear.families.family import FamilyProblem
from paclti.linear.fitting.external import given_fit
from paclti.linear.fitting.gibbs import GibbsLadder
from paclti.linear.fitting.methods import fits
from paclti.linear.matrices import LinearMatrices
from paclti.plant.fitting import fitting_plant
from paclti.storage import files
from paclti.storage.old_formats import read_trace, verified_trace

Function = TypeVar("Function", bound=Callable[..., Any])


def takes_keywords(record: type, names: Collection[str]) -> Callable[[Function], Function]:
    """Show these fields of `record` in place of **settings, for `help` and for completion."""

    def showing(function: Function) -> Function:
        own = inspect.signature(function)
        named = [each for each in own.parameters.values() if each.kind is not each.VAR_KEYWORD]
        further = [
            each.replace(kind=each.KEYWORD_ONLY)
            for each in inspect.signature(record).parameters.values()
            if each.name in names and each.name not in own.parameters
        ]
        function.__signature__ = own.replace(parameters=named + further)  # type: ignore[attr-defined]
        return function

    return showing


def takes_settings(function: Function) -> Function:
    return takes_keywords(Settings, SETTINGS)(function)


def _explains_settings(function: Function) -> Function:
    entries = [
        f"    {each.name}\n{textwrap.indent(textwrap.fill(each.metadata['meaning'], 100), ' ' * 8)}\n"
        for each in fields(Settings)
        if each.metadata
    ]
    text = textwrap.indent(inspect.cleandoc(function.__doc__ or ""), "    ")
    function.__doc__ = re.sub(r"    settings\n.*\n", lambda _: "".join(entries), text).lstrip()
    return function


@_explains_settings
@takes_settings
def certify(
    y: UserData,
    x: UserData = None,
    *,
    outputs: UserData = None,
    inputs: UserData = None,
    **settings: Any,
) -> Certificate:
    """Learn a posterior over stable one-step predictors of `y`, and bound its long-run squared error.

    Parameters
    ----------
    y, x
        Outputs and inputs, (time, channel): arrays, Series or DataFrames, or lists of them for several experiments.
        NaN marks a missing value. `x` may be left out, and `y` may be the result of `read_data`.
    outputs, inputs
        With one frame as `y`, the names of its columns to use.
    settings
        Any of those in the reference's table, such as `order`, `horizons` and `holdout`.

    Returns
    -------
    Certificate
        With its confidence, E_ρ L ≤ E_ρ L̂ + r_N: the long-run error of the posterior's predictors
        is at most their measured error plus r_N.

    Raises
    ------
    InputError
        For bad data or settings, before anything is compiled.

    Examples
    --------
    >>> y, x = paclti.running_example().simulate(1000)
    >>> cert = paclti.certify(y, x, order=2, family="arx")
    """
    with_code = {name: value for name, value in settings.items() if callable(value)}
    return _certified(problem_of(*by_name(y, x, outputs, inputs), settings), Making(keywords=with_code))


@takes_settings
def sample(y: UserData, x: UserData = None, **settings: Any) -> ArviZTrace:
    """The sampling half of `certify`: an ArviZ trace that holds all that `bound` needs.

    Parameters
    ----------
    y, x, settings
        As in `certify`.

    Returns
    -------
    ArviZ trace
        The draws of the prior and the posterior, the ladder, and what the checks found.

    Examples
    --------
    >>> trace = paclti.sample(y, x, order=2, family="arx")
    """
    return as_trace(_certified(problem_of(y, x, settings))._own.groups)


@takes_settings
def prior_predictive(y: UserData, x: UserData = None, *, model: UserData = None, **settings: Any) -> ArviZTrace:
    """An ArviZ trace of the prior and its one-step predictions, to check before a fit.

    Parameters
    ----------
    y, x, settings
        As in `certify` or, with a `model`, as in `certify_numpyro`.
    model
        A NumPyro model of your own.

    Returns
    -------
    ArviZ trace
        The groups `prior`, `prior_predictive` and `observed_data`. For a `model` they are of the priors as you wrote
        them, and `learned_prior` and `learned_prior_predictive` are of what the prior rows made of those. For our
        families they are of the learned prior, and `base_prior_predictive` is from before it learned. The predictions
        are of the last prior rows, so that a prior which is changed after this look has still not seen a scored row.
        Without prior rows they are of the last scored rows.

    Examples
    --------
    >>> prior = paclti.prior_predictive(y, x, order=2, family="arx")
    """
    if model is not None:
        from paclti.api.numpyro_model import prior_check  # here, because it imports JAX

        return as_trace(prior_check(model, y, x, dict(settings)))
    with single_threaded_blas():
        ladder = GibbsLadder(problem_of(y, x, settings))
        return as_trace(prior_groups(ladder.problem, ladder.prior, ladder.base_prior(), LinearMatrices()))


def _certified(problem: FamilyProblem, making: Making | None = None) -> Certificate:
    with fitting_plant(problem) as plant:
        return Certificate._of(next(fits(problem, [problem.settings.method])), making, plant)


def bound(
    trace: ArviZTrace,
    *,
    confidence: float | None = None,
    bound: str | None = None,
    inverse_temperature: float | None = None,
    model: object = None,
    y: UserData = None,
    x: UserData = None,
    **settings: object,
) -> Certificate:
    """The certificate for a trace from `sample`, or for a ladder of traces made elsewhere.

    Parameters
    ----------
    trace
        Ours, unedited; or {λ: trace} of π·exp(−λ·loss), with rungs at 0 and λ and up to 2λ. A NumPyro `MCMC` object,
        or its dict of samples, serves as a trace.
    confidence, bound
        As in `certify`. By default they are our trace's own.
    inverse_temperature
        The ladder's rung that is the posterior.
    model
        What `gibbs_model` returned, if that was sampled.
    y, x
        Otherwise the data. Each trace then holds `A`, `C` and whichever of `B`, `K` and `D` exist, shaped and scaled
        as in our own. The loss is computed again, and a `loss` in the trace must equal it.
    settings
        With `y`, those of `certify_model`, and `prior_rows`: how many rows after the washout your prior has learned
        from. `prior_rows`, `washout` and the offsets are 0 unless given.

    Returns
    -------
    Certificate
        Nothing is sampled for it: its bounds come from the draws that were given.

    Examples
    --------
    >>> laxer = paclti.bound(cert.trace, confidence=0.9)
    """
    confidence = None if confidence is None else values.share("confidence", confidence, 0.95)
    bound = None if bound is None else values.choice("bound", bound, BOUNDS)
    if not is_ours(trace):
        if groups_of(trace) or not isinstance(trace, Mapping) or not trace:
            raise InputError(
                "This is not a trace from paclti.sample, and one trace cannot give D̄₂. Give a dict {λ: trace} with "
                "rungs at 0, λ and 2λ, inverse_temperature=λ, and model= or y= and x=."
            )
        named = {name: value for name, value in (("confidence", confidence), ("bound", bound)) if value is not None}
        from paclti.api.ladders import fit_of_ladder  # here, because it imports JAX

        return Certificate._of(fit_of_ladder(trace, inverse_temperature, model, y, x, settings | named))
    if settings or any(each is not None for each in (inverse_temperature, model, y, x)):
        raise InputError("A trace from paclti.sample holds its own data and settings. Give only confidence and bound.")
    ours = verified_trace(copied(groups_of(trace)))
    return Certificate(ours, summarise(ours, confidence, bound))


def load(path: FilePath, *, model: UserData = None, model_kwargs: Mapping[str, object] | None = None) -> Certificate:
    """Read a saved certificate. Its figures are the saved ones, and no code in the file is run.

    Parameters
    ----------
    path
        A file that `Certificate.save` or `--out` wrote, in any release.
    model, model_kwargs
        The NumPyro model or the forecaster that it was made from. One that is not linear is needed to predict, and any
        to `refit`, or for bands from its own noise.

    Returns
    -------
    Certificate
        It reports, predicts and plots as the one that was saved did.

    Examples
    --------
    >>> cert.save("run.nc")
    >>> again = paclti.load("run.nc")
    """
    saved = files.read(path)
    making = None
    if saved.summary.method in (FORECASTER, FORECASTS):
        making = forecasters.restored(saved.trace, model)
    elif model is not None:
        from paclti.api.numpyro_model import restored  # here, because it imports JAX

        making = restored(saved.trace, model, model_kwargs)
    return Certificate(saved.trace, saved.summary, saved.json, making)


def certify_model(system: UserData, y: UserData, x: UserData = None, **settings: Any) -> Certificate:
    """Bound the long-run error of a model made elsewhere, on data that it was not fitted to.

    Parameters
    ----------
    system
        A python-control or SciPy system, whose simulation error is bounded; a `Predictor`, `Model` or `Certificate`,
        whose one-step error is; or the path of a saved certificate or of a file of matrices. A continuous system is
        discretised at the data's sample time. Or any `Forecaster` of your own, which may learn as it goes.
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
    if isinstance(system, Forecaster):
        return forecasters.certify_forecaster(system, y, x, settings)
    stated = values.sample_time(settings.get("sample_time"))
    dataset = as_dataset(y, x, stated)
    check_channel_count(len(dataset.names), MOST_LINEAR_CHANNELS)
    model = given_model(system, replace(dataset, sample_time=stated or dataset.sample_time))
    predictor = model.predictor
    if predictor.offsets is not None and "offsets" in settings:
        raise InputError("The model has offsets of its own, which are kept. Leave offsets out.")
    if any(predictor.delay) and settings.get("delay") is not None:
        raise InputError("The model has a delay of its own, which is kept. Leave delay out.")
    own = {"delay": predictor.delay or None} | dict(settings) | {"sample_time": model.sample_time}
    problem = problem_for(dataset, Reads.of(predictor.system, len(dataset.inputs)), own, predictor.offsets, model.trend)
    seen = [seen_rows(model.source, each) for each in problem.record.origin.dataset.segments]
    if problem.unseen(seen) != problem.record.split.scored:
        raise seen_before("The model")
    with single_threaded_blas():
        return Certificate._of(given_fit(problem, predictor.system))


def refit(old: Certificate, y: UserData, x: UserData, changes: Keywords) -> Certificate:
    summary = old._summary
    making = old._making
    asked = old._own.assessment.asked
    if asked is None:  # before format 4 only the resolved settings were saved
        resolved = to_json(summary.settings) | {"order": summary.order, "family": summary.family}
        chosen_anew = {"prior_inverse_temperature", "prior_scale", "pole_scale", "against", "exact_gains"}
        asked = {name: value for name, value in resolved.items() if name not in chosen_anew}
        asked |= {"confidence": summary.confidence, "bound": "auto" if summary.bound == "kl" else summary.bound}
    against = {name: each for name, each in (summary.settings.against or {}).items() if name != "previous"}
    settings: Keywords = asked | {"against": against} | dict(making.keywords) | changes
    settings["against"] = dict(settings["against"] or {}) | {"previous": old}
    if summary.method in (GIVEN, EXTERNAL, FORECASTS):
        raise InputError("This certificate's model was made elsewhere, so it cannot be fitted again here. Use certify.")
    if summary.method in (NUMPYRO, FORECASTER) and making.remake is None:
        raise InputError("A file holds no code. Give the model again: paclti.load(path, model=model).")
    if not making.remake and summary.custom_prior and "prior" not in settings:
        raise InputError("This certificate has a prior of your own, which a file does not hold. Give it, with prior=.")
    preprocessing = old._own.assessment.deployment.preprocessing
    channels = {*preprocessing.inputs, *preprocessing.outputs}
    if x is None and channels <= set(map(str, getattr(y, "columns", ()))):
        y, x = by_name(y, None, preprocessing.outputs, preprocessing.inputs)
    return (making.remake or certify)(y, x, **settings)


def renyi_divergence(traces: ArviZTrace, inverse_temperature: float | None = None) -> Divergence:
    """Estimate ln D̄₂ and KL between a posterior and its prior.

    Where the draws cannot support a number it is inf; `problems` then says what to add, and a
    `RuntimeWarning` repeats that.

    Parameters
    ----------
    traces
        A trace from `paclti.sample`, or a dict {λ: trace} of anyone's ArviZ traces of π·exp(−λ·loss), each with the
        untempered `loss` in its posterior group. The rungs must run from 0 to twice `inverse_temperature`, and
        neighbours must overlap.
    inverse_temperature
        The λ of interest. For our own trace it is the trace's by default.

    Returns
    -------
    Divergence
        D̄₂² = Z(2λ) / Z(λ)² and KL = −λ E_ρ L̂ − ln Z(λ), where Z(λ) = E_π exp(−λ L̂).

    Raises
    ------
    InputError
        If there is no rung at 0, or none at 2λ or above.

    Examples
    --------
    >>> log_d2 = paclti.renyi_divergence(cert.trace).log_d2
    """
    if inverse_temperature is not None:
        inverse_temperature = values.positive("inverse_temperature", inverse_temperature, zero=True)
    if is_ours(traces):
        divergence = read_trace(groups_of(traces)).divergence(inverse_temperature)
    elif groups_of(traces) or not isinstance(traces, Mapping) or not traces:
        raise InputError(
            "One trace cannot give D̄₂: the estimate would be a harmonic mean, which errs low. Give a dict "
            "{λ: trace} with rungs at 0, λ and 2λ, and inverse_temperature=λ."
        )
    elif inverse_temperature is None:
        raise InputError("inverse_temperature is missing. Say at which λ of the ladder D̄₂ is wanted.")
    else:
        rungs = {values.positive("Each key of the ladder", key, zero=True): trace for key, trace in traces.items()}
        tilts = {temperature: Tilt.of_loss(loss_of(trace, temperature)) for temperature, trace in rungs.items()}
        divergence = gibbs_divergence(tilts, inverse_temperature)
    if divergence.problems:
        warnings.warn(f"The divergence is unreliable. {' '.join(divergence.problems)}", RuntimeWarning, stacklevel=2)
    return divergence
