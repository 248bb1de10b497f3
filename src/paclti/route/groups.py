"""The groups of a trace. docs/files.md describes them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr
from scipy import stats

from paclti.certificate.trace import without_repeats
from paclti.common.assumptions import Finding, advice
from paclti.core.losses import Losses
from paclti.core.predictors import Predictors, errors_over
from paclti.core.problem import Problem
from paclti.core.scores import scores_group
from paclti.data.record import Piece, Record, Span, pieces_of
from paclti.inference.traces import DRAW, Groups, Variables, draws_group, group, ladder_variables
from paclti.linear.families.family import IMPULSE_LAGS, Family, FamilyProblem
from paclti.linear.families.marginal import Parameters, Scales
from paclti.linear.filters import Systems, systems_of
from paclti.linear.forecast import steady_state_gains
from paclti.linear.lti import StateSpace, first_terms
from paclti.linear.predictor import folded
from paclti.posteriors.fit import Fit, RungTrace, SiteLabels

_ROWS = 300
_DRAWS = 25  # a chain
_BATCH = 200
# (draw, row, output): what each draw would have had on these rows, less what was observed.
Noise = Callable[[Predictors, Sequence[Span], np.random.Generator], np.ndarray]


def _recorded(record: Record, piece: Piece) -> np.ndarray:
    segment, start, stop = piece.span
    return record.origin.dataset.segments[segment][start:stop][piece.picked]


def _dates(record: Record, segment: int, rows: np.ndarray) -> np.ndarray | None:
    place = record.dataset.place(segment)
    times = record.dataset.experiments[place.experiment].times if record.dataset.experiments else None
    if not (times and times.dated):
        return None
    own = times.values[place.row + rows[0] : place.row + rows[-1] + 1][rows - rows[0]]
    return times._replace(values=own).dates.tz_localize(None).round("ms").to_numpy("datetime64[ms]")


def _spans(pieces: Sequence[Piece]) -> list[Span]:
    found = []
    for span, picked in pieces:
        rows = np.arange(span.start, span.stop)[picked]
        runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
        found += [Span(span.segment, int(run[0]), int(run[-1]) + 1) for run in runs]
    return found


def gaussian_noise(record: Record, covariance: np.ndarray) -> Noise:
    def noise(draws: Predictors, spans: Sequence[Span], rng: np.random.Generator) -> np.ndarray:
        errors = np.concatenate(list(errors_over(draws, record.origin.dataset, spans)), axis=1)
        return (
            rng.multivariate_normal(np.zeros(len(covariance)), covariance, errors.shape[:2], check_valid="ignore")
            - errors
        )

    return noise


def predictive_groups(
    problem: Problem, sources: Mapping[str, Losses | None], spans: Sequence[Span], noise: Noise
) -> Groups:
    """`y` holds the last rows of `spans`.

    With a `log_likelihood`, the posterior has all its draws, and each output a variable over the likelihood's rows.
    """
    record = problem.record
    rng = problem.rng(8)
    inputs = problem.record.n_inputs
    last = max(reversed(list(pieces_of(spans))), key=lambda piece: min(piece.span.rows, _ROWS))
    rows = np.arange(last.span.start, last.span.stop)[last.picked][-_ROWS:]
    shown = Piece(last.span._replace(start=int(rows[0])), rows - rows[0])
    labels = {"input": list(record.dataset.inputs), "output": list(record.dataset.outputs), "time": rows}
    groups = {"observed_data": group({"y": (("time", "output"), _recorded(record, shown)[:, inputs:])}, labels)}
    if (dates := _dates(record, last.span.segment, rows)) is not None:
        groups["observed_data"] = groups["observed_data"].assign_coords(date=("time", dates))
    if inputs:
        groups["constant_data"] = group({"x": (("time", "input"), _recorded(record, shown)[:, :inputs])}, labels)

    def noisy(draws: Losses, step: int, pieces: list[Piece]) -> np.ndarray:
        some = draws.predictors.thinned(step)
        observed = np.concatenate([_recorded(record, each)[:, inputs:] for each in pieces])
        predicted = observed + np.concatenate([noise(batch, _spans(pieces), rng) for batch in some.batches(_BATCH)])
        return predicted.reshape(len(draws.loss), -1, *predicted.shape[1:])

    for name, draws in sources.items():
        if draws is None:
            continue
        is_whole = name == "posterior" and problem.settings.log_likelihood
        count = draws.loss.shape[1]
        step = 1 if is_whole else max(1, count // _DRAWS)
        variables: Variables = {"y": ((*DRAW, "time", "output"), noisy(draws, step, [shown]))}
        if is_whole:
            pieces = list(pieces_of(spans))
            observed = np.concatenate([_recorded(record, each)[:, inputs:] for each in pieces])
            predicted = noisy(draws, step, pieces)
            for index, output in enumerate(record.dataset.outputs):
                own = f"{output}_scored".replace("/", ".")
                variables[own] = (*DRAW, "scored_row"), predicted[..., index]
                groups["observed_data"] = groups["observed_data"].merge(
                    group({own: (("scored_row",), observed[:, index])})
                )
        groups[f"{name}_predictive"] = group(variables, labels | {"draw": np.arange(0, count, step)})
    return groups


def likelihood_groups(problem: Problem, posterior: Fit) -> Groups:
    """The errors count as independent between outputs, unless they were whitened together."""
    noise = problem.pilot.noise
    draws = posterior.draws
    whitening = np.linalg.inv(np.linalg.cholesky(noise if problem.settings.noise_weights else np.diag(np.diag(noise))))
    whitened = replace(draws, evidence=draws.evidence.with_weights(whitening))
    squared = np.diff(whitened.totals(problem.record.split.scored, np.arange(problem.rows + 1)))
    log_volume = np.linalg.slogdet(whitening / math.sqrt(2 * math.pi))[1]
    groups = {"log_likelihood": group({"y": ((*DRAW, "scored_row"), log_volume - squared / 2)})}
    details = posterior.details
    if details.log_prior is not None:
        scales = posterior.prior.scales
        parts = _prior_parts(details.log_prior, details.parameters, scales) if scales and details.parameters else {}
        groups["log_prior"] = draws_group(parts or {"parameters": details.log_prior})  # never both: psense adds them up
    return groups


def _prior_parts(log_prior: np.ndarray, parameters: Parameters, scales: Scales) -> dict[str, np.ndarray]:
    """They add up to the whole. What the prior rows taught includes a learned lag prior."""
    parts = {"gains": stats.norm.logpdf(parameters.gains, scale=scales.gains).sum(axis=-1)}
    if parameters.u.size:
        parts["poles"] = stats.norm.logpdf(parameters.u, scale=scales.u).sum(axis=-1)
    return parts | {"prior_rows": log_prior - sum(parts.values())}


def likelihood_findings(problem: Problem, posterior: Fit) -> Iterator[Finding]:
    """Only a temperature that the user has named can be another than Bayes's."""
    if not (problem.settings.log_likelihood and isinstance(problem, FamilyProblem)):
        return
    if not math.isclose(posterior.inverse_temperature, problem.bayes_temperature, rel_tol=0.01):
        yield advice(
            "not_bayesian",
            "The log_likelihood group is valid for loo, compare and prior sensitivity only at the Bayes temperature, "
            f"{problem.bayes_temperature:.4g}, and these draws are at {posterior.inverse_temperature:.4g}. "
            "Use inverse_temperature='bayes' for those. The bounds are unaffected.",
        )


def groups_for(problem: Problem, posterior: Fit, models: Mapping[str, Losses]) -> Groups:
    lags = _impulse_lags(problem)
    is_derived = bool(posterior.foreign and not posterior.foreign.has_own_matrices)
    details = posterior.details
    groups = {
        "posterior": _predictor_group(problem, posterior.draws, lags, details.sites, is_derived),
        "sample_stats": draws_group(details.sample_stats | {"log_ratio": posterior.log_ratio}),
        "prior": _predictor_group(problem, posterior.sample.prior, lags, posterior.prior.sites, is_derived),
    }
    if systems_of(posterior.draws):
        groups["models"] = _models_group(problem, models)
    for name, draws in (("posterior", posterior.draws), ("prior", posterior.sample.prior)):
        if (systems := systems_of(draws)) and systems.intercept is not None:
            groups[f"{name}_predictors"] = _derived_group(problem, systems)
    if posterior.scores:
        groups["scores"] = scores_group(posterior.scores, problem.record, problem.dataset)
    if details.parameters:
        flat = {"u": details.parameters.u, "gains": details.parameters.gains}
        groups["unconstrained_posterior"] = draws_group({name: each for name, each in flat.items() if each.size})
    if posterior.prior.u.size:
        groups["unconstrained_prior"] = draws_group({"u": posterior.prior.u})
    if posterior.ladder:
        groups["sample_stats_prior"] = draws_group(posterior.ladder[0.0].sample_stats)
        groups["ladder"] = _ladder_group(posterior.ladder)
    if problem.settings.log_likelihood and not posterior.own_groups:
        groups |= likelihood_groups(problem, posterior)
    if len(details.training):
        groups["training"] = group({"objective": (("step",), details.training)})
    if posterior.foreign and posterior.foreign.labels:
        groups |= {name: _labelled(groups[name], posterior.foreign.labels) for name in ("posterior", "prior")}
    if posterior.own_groups:
        return groups | posterior.own_groups
    sources = {"posterior": posterior.draws, "prior": posterior.sample.prior, "base_prior": posterior.prior.base}
    return groups | predictive_groups(
        problem, sources, problem.record.split.scored, gaussian_noise(problem.record, posterior.draws.scores.covariance)
    )


def _impulse_lags(problem: Problem) -> int:
    family = problem.structure
    return family.impulse_lags + problem.settings.difference if isinstance(family, Family) else IMPULSE_LAGS


def _derived_group(problem: Problem, systems: Systems) -> xr.Dataset:
    assert systems.intercept is not None
    held = group(
        _matrices(problem, systems.system, DRAW) | {"intercept": ((*DRAW, "output"), systems.intercept)},
        _labels(problem),
    )
    return held.assign({name: without_repeats(held[name]) for name in "AC"})


def _labelled(held: xr.Dataset, labels: SiteLabels) -> xr.Dataset:
    """With the user's own dimensions and coordinates. One whose name we use for another purpose gets an underscore."""
    ours = {axis for axis in map(str, held.dims) if "_dim_" not in axis}
    for site, axes in labels.dimensions.items():
        if site in held and held[site].dims[2:] == tuple(f"{site}_dim_{axis}" for axis in range(len(axes))) and axes:
            names = {axis: f"{axis}_" if axis in ours else axis for axis in axes}
            coordinates = {names[axis]: labels.coordinates[axis] for axis in axes if axis in labels.coordinates}
            own = group({site: ((*DRAW, *names.values()), held[site].values)}, coordinates)
            held = held.drop_dims(held[site].dims[2:]).assign(own.data_vars)
    return held


def _labels(problem: Problem) -> dict[str, list[str]]:
    data = problem.record.dataset
    driving = problem.structure.n_driving
    names = {"input": data.inputs, "output": data.outputs, "past_output": data.outputs, "channel": data.names[:driving]}
    return {axis: list(each) for axis, each in names.items()}


def _matrices(problem: Problem, system: StateSpace, axes: tuple[str, ...]) -> Variables:
    """Only those that the predictor has, because empty variables crash ArviZ's plots."""
    family = problem.structure
    B, K = np.split(system.B[..., : family.n_driving], [family.n_inputs], axis=-1)
    parts = {
        "A": (("state", "from_state"), system.A),
        "B": (("state", "input"), B),
        "K": (("state", "past_output"), K),
        "C": (("output", "state"), system.C),
        "D": (("output", "input"), system.D[..., : family.n_direct]),
    }
    return {name: ((*axes, *own), each) for name, (own, each) in parts.items() if each.size}


def _models_group(problem: Problem, models: Mapping[str, Losses]) -> xr.Dataset:
    each = [systems for model in models.values() if (systems := systems_of(model))]
    stacked = StateSpace(*map(np.concatenate, zip(*(systems.flat for systems in each), strict=True)))
    variables = _matrices(problem, folded(stacked, problem.settings.difference), ("model",))
    if each[0].intercept is not None:
        variables["intercept"] = ("model", "output"), -np.concatenate([systems.bias for systems in each])
    return group(variables, {**_labels(problem), "model": list(models)})


def _predictor_group(
    problem: Problem, draws: Losses, lags: int, others: Mapping[str, np.ndarray], is_derived: bool = False
) -> xr.Dataset:
    """Matrices that are derived from a user's model are kept apart."""
    own: Variables = {"loss": (DRAW, draws.loss)}
    if systems := systems_of(draws):
        system = folded(systems.system, problem.settings.difference)
        response = first_terms(system.reshaped(-1), lags, problem.structure.n_driving)
        own["impulse_response"] = (
            (*DRAW, "lag", "output", "channel"),
            response.reshape(*draws.loss.shape, *response.shape[1:]),
        )
        if problem.record.n_inputs and not problem.settings.difference:
            gains = steady_state_gains(system.reshaped(-1))
            own["steady_state_gain"] = (*DRAW, "output", "input"), gains.reshape(*draws.loss.shape, *gains.shape[1:])
        own |= {} if is_derived else _matrices(problem, system, DRAW)
    ours = group(own, {**_labels(problem), "lag": np.arange(1, lags + 1)})
    # A name must be free, and NetCDF allows no slash in one.
    renamed = {(f"{name}_" if name in ours else name).replace("/", "."): values for name, values in others.items()}
    return ours.assign(draws_group(renamed).data_vars)


def _ladder_group(ladder: Mapping[float, RungTrace]) -> xr.Dataset:
    rungs = list(ladder.values())
    axes = ("rung", *DRAW)
    unsampled = np.full(rungs[0].loss.shape, np.nan)
    variables: Variables = {
        "inverse_temperature": (("rung",), np.array(list(ladder))),
        "loss": (axes, np.stack([rung.loss for rung in rungs])),
    }
    for name in ("diverging", "lp", "energy"):
        variables[name] = axes, np.stack([rung.sample_stats.get(name, unsampled) for rung in rungs])
    if any(not rung.tilt.slope.size and not np.array_equal(rung.tilt.level, rung.loss) for rung in rungs):
        variables["tempered"] = axes, np.stack([rung.tilt.level for rung in rungs])
    return group(variables | ladder_variables({at: rung.tilt for at, rung in ladder.items()}))


def prior_groups(problem: Problem, prior: Losses, base_prior: Losses | None) -> Groups:
    lags = _impulse_lags(problem)
    sources = {"prior": prior, "base_prior": base_prior}
    predictive = predictive_groups(
        problem, sources, problem.record.learning_spans, gaussian_noise(problem.record, problem.pilot.noise)
    )
    return {"prior": _predictor_group(problem, prior, lags, {})} | predictive
