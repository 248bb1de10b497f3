"""The public functions that make a certificate. Each is a few lines on the one route."""

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeVar, Unpack

from paclti import registry, values
from paclti.api.certificate import Certificate, Making
from paclti.data.split.screening import screened
from paclti.data.tables.arrays import as_dataset, by_name
from paclti.divergence.traces import as_trace, copied, groups_of
from paclti.errors import InputError
from paclti.families.family import FamilyProblem
from paclti.keywords import CertifyKeywords
from paclti.kinds import ArviZTrace, UserData
from paclti.output import FilePath
from paclti.results import storage
from paclti.results.migration import verified_trace
from paclti.results.trace import Trace, is_ours
from paclti.results.verdict import summarise
from paclti.route.fitting import fit, prior_check
from paclti.route.problem import prepare
from paclti.settings import SETTINGS, Settings

Function = TypeVar("Function", bound=Callable[..., Any])


def takes_settings(function: Function) -> Function:
    """Show every setting in place of **settings, for `help` and for completion."""
    own = inspect.signature(function)
    named = [each for each in own.parameters.values() if each.kind is not each.VAR_KEYWORD]
    shared = [
        each for each in inspect.signature(Settings).parameters.values() if each.name in {*SETTINGS} - {*own.parameters}
    ]
    function.__signature__ = own.replace(parameters=named + shared)  # type: ignore[attr-defined]
    return function


def _explains_settings(function: Function) -> Function:
    entries = [
        f"    {each.name}\n{textwrap.indent(textwrap.fill(each.metadata['meaning'], 100), ' ' * 8)}\n"
        for each in fields(Settings)
        if each.metadata
    ]
    text = textwrap.indent(inspect.cleandoc(function.__doc__ or ""), "    ")
    function.__doc__ = re.sub(r"    settings\n.*\n", lambda _: "".join(entries), text).lstrip()
    return function


def problem_of(y: UserData, x: UserData, settings: Mapping[str, object]) -> FamilyProblem:
    checked = Settings.from_keywords(settings)
    return prepare(screened(as_dataset(y, x, checked.sample_time), checked), checked)


@_explains_settings
@takes_settings
def certify(
    y: UserData,
    x: UserData = None,
    *,
    outputs: UserData = None,
    inputs: UserData = None,
    **settings: Unpack[CertifyKeywords],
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
    trace = _fitted(problem_of(*by_name(y, x, outputs, inputs), settings))
    with_code = {name: value for name, value in settings.items() if callable(value)}
    return Certificate(trace, summarise(trace), making=Making(keywords=with_code))


@takes_settings
def sample(y: UserData, x: UserData = None, **settings: Unpack[CertifyKeywords]) -> ArviZTrace:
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
    return as_trace(_fitted(problem_of(y, x, settings)).groups)


@takes_settings
def prior_predictive(
    y: UserData, x: UserData = None, *, model: UserData = None, **settings: Unpack[CertifyKeywords]
) -> ArviZTrace:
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
        The groups `prior`, `prior_predictive` and `observed_data`, and `base_prior_predictive` for the prior before
        it learned from the prior rows. The predictions are of the last prior rows, so that a prior which is changed
        after this look has still not seen a scored row. Without prior rows they are of the last scored rows.

    Examples
    --------
    >>> prior = paclti.prior_predictive(y, x, order=2, family="arx")
    """
    if model is not None:
        return as_trace(registry.load("api.numpyro_model:prior_check")(model, y, x, dict(settings)))
    return as_trace(prior_check(problem_of(y, x, settings)))


def _fitted(problem: FamilyProblem) -> Trace:
    return fit(problem, [problem.settings.method])[0].trace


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
    bound = None if bound is None else values.choice("bound", bound, registry.BOUNDS)
    if not is_ours(trace):
        if groups_of(trace) or not isinstance(trace, Mapping) or not trace:
            raise InputError(
                "This is not a trace from paclti.sample, and one trace cannot give D̄₂. Give a dict {λ: trace} with "
                "rungs at 0, λ and 2λ, inverse_temperature=λ, and model= or y= and x=."
            )
        named = {name: value for name, value in (("confidence", confidence), ("bound", bound)) if value is not None}
        # By name, because it imports JAX.
        made = registry.load("api.ladders:trace_of_ladder")(trace, inverse_temperature, model, y, x, settings | named)
        return Certificate(made, summarise(made))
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
        The NumPyro model that it was made from. One that is not linear is needed to predict, and any to `refit`.
    Returns
    -------
    Certificate
        It reports, predicts and plots as the one that was saved did.

    Examples
    --------
    >>> cert.save("run.nc")
    >>> again = paclti.load("run.nc")
    """
    saved = storage.read(path)
    making = None if model is None else registry.load("api.numpyro_model:restored")(saved.trace, model, model_kwargs)
    return Certificate(saved.trace, saved.summary, saved.json, making)
