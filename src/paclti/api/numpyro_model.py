"""The entrance for a user's own NumPyro model."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from paclti.api.certificate import Certificate, Making
from paclti.api.problems import Reads, problem_for, with_zero_offsets
from paclti.certificate.codec import from_json
from paclti.certificate.trace import Trace
from paclti.common import values
from paclti.common.errors import InputError
from paclti.common.kinds import Json, Keywords, UserData
from paclti.common.names import NUMPYRO
from paclti.common.settings import SAMPLER_SETTINGS
from paclti.common.threads import single_threaded_blas
from paclti.core.predictors import Predictors
from paclti.core.problem import Problem
from paclti.data.arrays import as_dataset, is_several
from paclti.data.dataset import Dataset
from paclti.data.record import Record, count_rows
from paclti.data.rows import CHUNK_ROWS
from paclti.data.segments import running_on
from paclti.filtering.model import Filtered
from paclti.inference.traces import DRAW, Groups, groups_of
from paclti.own_model.call import Argument, Call, OwnModel, as_lists, data_parameters
from paclti.own_model.causality import Probed, probe
from paclti.own_model.draws import ModelDraws, prepare_steps, why_no_step
from paclti.own_model.given_draws import latent_values
from paclti.own_model.groups import latent_of
from paclti.own_model.guide import UsersGuide
from paclti.own_model.posterior import OwnLadder
from paclti.own_model.runner import Runner
from paclti.own_model.shapes import MisfitError, ways_to_call, with_real_data, with_shapes
from paclti.own_model.target import whole_record
from paclti.posteriors.fit import Fit, SiteLabels
from paclti.posteriors.model_check import require_same_model


@dataclass(frozen=True)
class Written:
    """A model, and what its author says of how to call it."""

    function: Callable[..., object]
    model_kwargs: Mapping[str, object] | None = None
    y_name: str | None = None
    x_name: str | None = None
    observed: str | None = None
    length_name: str | None = None

    @classmethod
    def taken_from(cls, function: Any, settings: Keywords) -> "Written":
        """Its keywords are taken out of `settings`."""
        return cls(function, **{each.name: settings.pop(each.name, None) for each in fields(cls)[1:]})

    @property
    def unfiltered(self) -> Callable[..., object]:
        return self.function.model if isinstance(self.function, Filtered) else self.function

    def data_parameters(self, inputs: Sequence[str]) -> tuple[Argument, list[Argument]]:
        taken = {**(self.model_kwargs or {}), **({self.length_name: None} if self.length_name else {})}
        return data_parameters(self.function, taken, self.y_name, self.x_name, inputs)


def certify_numpyro(
    model: Callable[..., object],
    y: UserData,
    x: UserData = None,
    *,
    model_kwargs: Mapping[str, object] | None = None,
    y_name: str | None = None,
    x_name: str | None = None,
    observed: str | None = None,
    length_name: str | None = None,
    posterior: UserData = None,
    guide: object = None,
    params: object = None,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, object] | None = None,
    **settings: Any,
) -> Certificate:
    """Bound the error of the one-step predictions of a causal NumPyro model, under its ordinary posterior.

    A row's error is the observed site's value less its distribution's mean. The prior π is the model's posterior given
    the first rows, and the later rows are scored. You vouch that the model was written without those, and that it reads
    no data but its arguments.

    Parameters
    ----------
    model
        It observes y, or its own residuals, row by row, and predicts each row from earlier ones. Latents that it
        samples for each row are summed out, as by `filtered`, and their smoothed paths are put in the trace.
    y, x
        As in `certify`. One channel is handed over as (T,) or (T, 1), whichever the model is written for.
    model_kwargs
        Its further arguments.
    y_name, x_name
        The parameters that take y and x: by default those so called, or else the first and the next. If the columns of
        x are named after parameters, each goes to its own.
    observed
        The site that observes y, if several could.
    length_name
        A parameter that takes the number of rows.
    posterior
        Your own draws given all the rows: an `MCMC` object, its dict of samples, or an ArviZ trace.
    guide, params
        Your own guide, and its parameters or what `SVI.run` returned. Without them it is trained here.
    dims, coords
        As in ArviZ, for the model's sites. By default they are those of `posterior`.
    settings
        Those of `certify_model`, and `chains`, `draws`, `warmup`, `target_accept_prob`, `max_pole` and
        `log_likelihood`. The model sees the data as they are, or less the `offsets` if you give any.

    Returns
    -------
    Certificate
        Its trace keeps the model's sites. A linear model gets every bound, and any other the model-free one.

    Raises
    ------
    InputError
        Before any sampling, if a mean or a noise level reads its own row or a later one, or a latent state cannot be
        summed out.

    Examples
    --------
    >>> def model(y):
    ...     level = numpyro.sample("level", dist.Normal(0, 10))
    ...     slope = numpyro.sample("slope", dist.Normal(0, 1))
    ...     numpyro.sample("obs", dist.Normal(level + slope * y[:-1], 1.0), obs=y[1:])
    >>> cert = paclti.certify_numpyro(model, y)  # doctest: +SKIP
    """
    if (posterior is not None and guide is not None) or (guide is None and params is not None):
        raise InputError("Give either posterior=, or guide= with its params=, or neither.")
    written = Written(model, model_kwargs, y_name, x_name, observed, length_name)
    guides = [] if guide is None else [(guide, params)]
    labels = site_labels(posterior, dims, coords)
    return next(own_certificates(written, y, x, dict(settings), guides, posterior, labels, guide is None))


def own_certificates(
    written: Written,
    y: UserData,
    x: UserData,
    settings: Keywords,
    guides: Sequence[tuple[Any, object]],
    draws: object = None,
    labels: SiteLabels | None = None,
    with_sampled: bool = True,
) -> Iterator[Certificate]:
    """For the sampled posterior and then each (guide, params). They share one ladder."""
    probed, problem = _read(written, y, x, settings, draws, {})
    ladder = functools.cache(lambda: OwnLadder(probed, problem, draws, labels))

    def guided(guide: Any, params: object) -> Fit:
        model = probed.model
        start = ladder().likeliest if params is None and not model.call.param_names else {}
        trained = UsersGuide.of(guide, params, model, whole_record(model, problem.record), start, problem.settings.seed)
        if own := {name: trained.params[name] for name in model.call.param_names if name in trained.params}:
            # A model whose own parameters were trained is another model.
            return OwnLadder(*_read(written, y, x, settings, draws, as_lists(own)), None, labels).guided(trained)
        return ladder().guided(trained)

    for each in [None] * with_sampled + list(guides):
        with single_threaded_blas():
            fit = guided(*each) if each else ladder().sampled_fit
        yield Certificate._of(fit, _making(written))


def prior_check(model: Callable[..., object], y: UserData, x: UserData, settings: Keywords) -> Groups:
    written = Written.taken_from(model, settings)
    with single_threaded_blas():
        return OwnLadder(*_read(written, y, x, settings, None, {}), None, None).prior_check()


def restored(trace: Trace, model: Callable[..., object], model_kwargs: Mapping[str, object] | None) -> Making:
    """What a saved certificate lacks."""
    if trace.assessment.description.method != NUMPYRO:
        raise InputError("This certificate was not made from a NumPyro model. Leave model out.")
    if trace.assessment.call is None:  # before format 4
        return _making(Written(model, model_kwargs))
    call = from_json(trace.assessment.call, Call)
    sites = {each.site for each in call.columns}
    x_name = call.x[0].name if len(call.x) == 1 else None
    written = Written(
        model, model_kwargs, call.y.name, x_name, sites.pop() if len(sites) == 1 else None, call.length_name
    )
    if "model_check" not in trace.groups:  # before format 5, a linear model had none
        return _making(written)
    _require_function(model)
    written.data_parameters(trace.assessment.description.inputs)
    draws = ModelDraws(
        Runner(OwnModel(written.unfiltered, model_kwargs or {}, call), longest=0),
        latent_of(trace.required("latent"), call),
    )
    require_same_model(draws, trace.required("model_check"))
    prepare_steps(draws.runner)
    why_no_step(draws.some(1), trace.required("model_check")["rows"].values)
    return _making(written, draws)


def _making(written: Written, draws: Predictors | None = None) -> Making:
    arguments = {name: value for name, value in vars(written).items() if name != "function"}
    return Making(draws, functools.partial(certify_numpyro, written.function, **arguments))


def _require_function(model: object) -> None:
    if not callable(model):
        raise InputError(f"model must be a NumPyro function, but is a {type(model).__name__}. It comes first.")


def _read(
    written: Written, y: UserData, x: UserData, settings: Keywords, draws: object, params: Json
) -> tuple[Probed, Problem]:
    """Refuses, before any sampling, what would make the bound false."""
    values.check_keys(settings, SAMPLER_SETTINGS)
    _require_function(written.function)
    dataset = as_dataset(y, x, values.sample_time(settings.get("sample_time")))
    inputs = len(dataset.inputs)
    keywords = written.model_kwargs or {}
    outputs_to, inputs_to = written.data_parameters(dataset.inputs)

    def problem_with(reads: Reads, is_centred: bool) -> Problem:
        is_free = is_centred and not {"offsets", "generator", "limits"} & {name for name in settings if settings[name]}
        found = problem_for(
            dataset, reads, settings | {"offsets": "mean"} if is_free else with_zero_offsets(settings, dataset)
        )
        return replace(found, settings=replace(found.settings, as_given=settings))

    has_offsets = bool(settings.get("offsets"))
    call = Call(
        y=replace(outputs_to, is_whole=_is_whole(y) and not has_offsets),
        x=[replace(each, is_whole=_is_whole(x, each.column) and not has_offsets) for each in inputs_to],
        inputs=inputs,
        offsets=[],
        delays=[],
        params=params,
        length_name=written.length_name,
        has_empty_inputs=x is not None and not inputs,
    )
    model = OwnModel(written.unfiltered, keywords, call)

    def probed_with(takes_gaps: bool) -> tuple[Probed, Problem]:
        problem = problem_with(Reads(takes_gaps=takes_gaps), is_centred=True)
        record = problem.record
        placed = replace(call, offsets=(record.offsets * has_offsets).tolist(), delays=record.delays.tolist())
        return _first_that_works(replace(model, call=placed), record, written.observed, draws), problem

    may_run_on = _has_states(model, dataset, bool(settings.get("missing")))
    probed, problem = probed_with(may_run_on)
    if may_run_on and not probed.model.call.takes_gaps:
        probed, problem = probed_with(takes_gaps=False)
    call = probed.model.call
    if probed.scaled_priors and not problem.record.split.prior:
        raise InputError(
            f"The prior of the site {probed.scaled_priors[0]!r} depends on the data, and with prior_fraction=0 that is "
            "on the scored rows. Leave prior_fraction out, or use a scale that is known beforehand."
        )
    if call.improper_sites and not problem.record.split.prior:
        raise InputError(
            f"The prior of the site {call.improper_sites[0]!r} is improper, so the divergence from it is infinite. "
            "Leave prior_fraction out, so that the first rows make it proper."
        )
    if not call.columns or not probed.reads_outputs or probed.has_feedthrough:
        problem = problem_with(
            Reads(probed.reads_outputs, probed.has_feedthrough, takes_gaps=call.takes_gaps), bool(call.columns)
        )
    record = problem.record.settled_after(call.start)
    if count_rows(record.split.scored) < 10 or (problem.record.split.prior and record.split.prior_rows < 10):
        raise InputError(f"The model needs {call.start} rows to start, and too few follow them. Give a longer record.")
    parameters = sum(math.prod(shape) for shape in call.shapes.values())
    return probed, replace(problem, record=record, parameters=parameters)


def _has_states(model: OwnModel, dataset: Dataset, has_placeholders: bool) -> bool:
    """Whether outputs may be missing, and the model has latents for each row, whose filter may run on across them."""
    whole = running_on(dataset)
    if whole.measured is None and not has_placeholders:
        return False
    for tried in ways_to_call(
        replace(model, call=replace(model.call, offsets=[0.0] * len(dataset.names))), len(dataset.outputs)
    ):
        with suppress(MisfitError):
            return bool(with_shapes(tried, max(whole.segments, key=len)[:CHUNK_ROWS], None).call.summed_out)
    return False


def _first_that_works(model: OwnModel, record: Record, observed: str | None, draws: object) -> Probed:
    rows = model.prepared(max(record.origin.dataset.segments, key=len)[:])
    washout = min(span.start for span in (*record.split.prior, *record.split.scored))
    failures = []
    for tried in ways_to_call(model, record.n_outputs):
        try:
            shaped = with_shapes(with_real_data(tried, rows), rows, observed)
            if draws is not None:
                latent_values(draws, shaped.call.shapes)
            return probe(shaped, rows, washout, observed)
        except MisfitError as failure:
            failures.append(failure)
    raise max(failures, key=lambda failure: failure.progress)


def _is_whole(given: UserData, column: int | None = None) -> bool:
    """Whether the user's own array holds integers, which a model may use as indices."""
    first = given[0] if is_several(given) else given
    if first is None or isinstance(first, Dataset):
        return False
    return np.asarray(first if column is None else first[list(first.columns)[column]]).dtype.kind in "iub"


def site_labels(
    posterior: UserData, dims: Mapping[str, Sequence[str]] | None, coords: Mapping[str, object] | None
) -> SiteLabels:
    """Those of the user's trace, unless others are given."""
    held = groups_of(posterior).get("posterior", xr.Dataset())
    dimensions = {str(name): [str(axis) for axis in each.dims if axis not in DRAW] for name, each in held.items()}
    dimensions |= {name: list(axes) for name, axes in (dims or {}).items()}
    coordinates = {str(axis): each.values for axis, each in held.coords.items()}
    return SiteLabels(dimensions, {axis: _storable(each) for axis, each in (coordinates | dict(coords or {})).items()})


def _storable(labels: UserData) -> np.ndarray:
    """NetCDF holds numbers, text, and dates without a zone."""
    index = pd.Index(labels, tupleize_cols=False)
    if isinstance(index, pd.DatetimeIndex):
        return index.tz_localize(None).to_numpy()
    values = np.asarray(index)
    return values if values.dtype.kind in "biufmM" else np.array(list(map(str, index)))
