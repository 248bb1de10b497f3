"""`certify_numpyro`: the entrance for a user's own NumPyro model with an ordinary likelihood."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Unpack

import numpy as np
import xarray as xr

from paclti import values
from paclti.api.certificate import Certificate
from paclti.core.problem import Problem
from paclti.data.tables.arrays import as_dataset
from paclti.divergence.traces import DRAW, groups_of
from paclti.errors import InputError
from paclti.evidence.evidence import evidence_of
from paclti.keywords import SAMPLER_SETTINGS, SamplerKeywords
from paclti.kinds import Keywords, UserData
from paclti.posteriors.guides.ordinary import UsersGuide
from paclti.posteriors.ordinary import OrdinaryLadder, system_of
from paclti.posteriors.posterior import SiteLabels
from paclti.results.verdict import summarise
from paclti.route.assess import assess
from paclti.route.elsewhere import problem_for, with_zero_offsets
from paclti.route.fitting import Fitted
from paclti.sampling.ordinary_model import Model, Rows, recorded_matrices
from paclti.threads import single_threaded_blas


def certify_numpyro(
    model: Model,
    y: UserData,
    x: UserData = None,
    *,
    posterior: UserData = None,
    guide: object = None,
    params: object = None,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, object] | None = None,
    **settings: Unpack[SamplerKeywords],
) -> Certificate:
    """Bound the long-run error of the predictor in a NumPyro model, under that model's ordinary posterior.

    The prior π is the model's posterior given the first rows, and the later rows are scored. You vouch that the model
    was written without those, and that it reads no data but its arguments.

    Parameters
    ----------
    model
        A function `model(y, x)` of arrays (time, channel) less the offsets; x is None without inputs. It records its
        predictor with `numpyro.deterministic`: "A", "C" and whichever of "B", "K" and "D" exist.
    y, x
        One record without gaps, as in `certify`.
    posterior
        Your own draws given all the rows: an `MCMC` object, its dict of samples, or an ArviZ trace.
    guide, params
        Your own guide, and its parameters or what `SVI.run` returned. Without them it is trained here.
    dims, coords
        As in ArviZ, for the model's sites. By default they are those of `posterior`.
    settings
        Those of `certify_model`, and `chains`, `draws`, `warmup`, `target_accept_prob`, `max_pole` and
        `log_likelihood`. The offsets are 0 unless given. For a model with an intercept, use offsets="mean".

    Returns
    -------
    Certificate
        Its trace keeps the model's sites. Unstable draws are left out, and counted.

    Examples
    --------
    >>> def model(y, x):
    ...     a = numpyro.sample("a", dist.Normal(0, 0.5).expand([1]).to_event(1))
    ...     for name, matrix in paclti.armax_matrices(a).items():
    ...         numpyro.deterministic(name, matrix)
    ...     numpyro.sample("y", dist.Normal(a[0] * y[:-1, 0], 1.0), obs=y[1:, 0])
    >>> cert = paclti.certify_numpyro(model, y)  # doctest: +SKIP
    """
    if (posterior is not None and guide is not None) or (guide is None and params is not None):
        raise InputError("Give either posterior=, or guide= with its params=, or neither.")
    guides = [] if guide is None else [(guide, params)]
    (fitted,) = fit_ordinary(
        model, y, x, dict(settings), guides, posterior, site_labels(posterior, dims, coords), guide is None
    )
    return Certificate(fitted.trace, summarise(fitted.trace))


def fit_ordinary(
    model: Model,
    y: UserData,
    x: UserData,
    settings: Keywords,
    guides: Sequence[tuple[object, object]],
    draws: object = None,
    labels: SiteLabels | None = None,
    with_sampled: bool = True,
) -> Iterator[Fitted]:
    """The sampled posterior and then each (guide, params), from one ladder."""
    problem = _problem(model, y, x, settings)
    started = time.perf_counter()
    with single_threaded_blas():
        ladder = OrdinaryLadder(model, problem, evidence_of(problem), draws, labels)
        for each in [None] * with_sampled + list(guides):
            if each is None:
                found = ladder.sampled
            else:
                found = ladder.guided(UsersGuide.of(*each, model, ladder.rows, problem.settings.seed))
            own = problem.with_noise(found.draws.scores.covariance)
            yield Fitted(assess(own, found), time.perf_counter() - started)
            started = time.perf_counter()


def _problem(model: Model, y: UserData, x: UserData, settings: Keywords) -> Problem:
    values.check_keys(settings, SAMPLER_SETTINGS)
    if not callable(model):
        raise InputError(
            f"model must be a NumPyro function model(y, x), but is a {type(model).__name__}. It comes first."
        )
    dataset = as_dataset(y, x, values.sample_time(settings.get("sample_time")))
    if len(dataset.segments) != 1 or dataset.rows != len(dataset.experiments[0].rows):
        raise InputError(
            "The model is called with one array of consecutive rows, but these data have gaps or several experiments. "
            "Give one stretch without missing values, or use certify."
        )
    inputs = len(dataset.inputs)
    z = np.array(dataset.segments[0][:])
    matrices = recorded_matrices(model, Rows(z[:, inputs:], z[:, :inputs] if inputs else None))
    return problem_for(
        dataset, system_of(matrices, inputs, len(dataset.outputs), 0), with_zero_offsets(settings, dataset), None
    )


def site_labels(
    posterior: UserData, dims: Mapping[str, Sequence[str]] | None, coords: Mapping[str, object] | None
) -> SiteLabels:
    """Those of the user's trace, unless others are given."""
    held = groups_of(posterior).get("posterior", xr.Dataset())
    dimensions = {str(name): [str(axis) for axis in each.dims if axis not in DRAW] for name, each in held.items()}
    dimensions |= {name: list(axes) for name, axes in (dims or {}).items()}
    coordinates = {str(axis): each.values for axis, each in held.coords.items()}
    return SiteLabels(dimensions, coordinates | dict(coords or {}))
