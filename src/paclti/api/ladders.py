"""The entrance for a ladder of traces made elsewhere."""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from paclti.api.blocks import GibbsModel
from paclti.api.problems import Reads, problem_for, with_zero_offsets
from paclti.common import values
from paclti.common.errors import InputError
from paclti.common.kinds import ArviZTrace, Keywords, UserData
from paclti.common.settings import MODEL_SETTINGS
from paclti.common.threads import single_threaded_blas
from paclti.core.problem import Problem
from paclti.data.arrays import as_dataset
from paclti.data.dataset import Dataset
from paclti.data.prepare import without_holdout
from paclti.data.record import count_rows, split_rows
from paclti.data.segments import MOST_LINEAR_CHANNELS, check_channel_count
from paclti.inference.divergence import require_span
from paclti.inference.traces import groups_of, variable_of
from paclti.linear.families.family import FamilyProblem
from paclti.linear.families.joint import gains_of, parameter_shapes
from paclti.linear.families.marginal import Parameters
from paclti.linear.filters import Framing, Systems
from paclti.linear.fitting.external import external_fit
from paclti.linear.lti import StateSpace
from paclti.linear.predictor import matrix_shapes
from paclti.posteriors.fit import Fit


def fit_of_ladder(
    ladder: Mapping[float, ArviZTrace],
    inverse_temperature: object,
    model: object,
    y: UserData,
    x: UserData,
    settings: Keywords,
) -> Fit:
    if (model is None) == (y is None) or (model is not None and not isinstance(model, GibbsModel)):
        raise InputError(
            "A ladder needs its data: either model=, which must be what paclti.gibbs_model returned, or else y= and x=."
        )
    if inverse_temperature is None and not (model and model.inverse_temperature):
        raise InputError("inverse_temperature is missing. Say which rung of the ladder is the posterior.")
    wanted = values.positive("inverse_temperature", inverse_temperature or (model and model.inverse_temperature))
    traces = dict(sorted((values.positive("Each key of the ladder", key, zero=True), ladder[key]) for key in ladder))
    require_span(list(traces), wanted)
    temperature = min(traces, key=lambda at: abs(at - wanted))
    if not math.isclose(temperature, wanted, rel_tol=1e-9):
        raise InputError(f"The ladder has no rung at λ = {wanted:g}, whose draws would be the posterior. Add one.")
    problem: Problem
    if model:
        values.check_keys(settings, ("confidence", "bound", "horizons"))
        problem = replace(model.problem, settings=replace(model.problem.settings, **settings).checked())
        systems = {at: _from_gibbs_model(model.problem, trace, at) for at, trace in traces.items()}
    else:
        dataset = as_dataset(y, x, values.sample_time(settings.get("sample_time")))
        check_channel_count(len(dataset.names), MOST_LINEAR_CHANNELS)
        matrices = {at: _from_matrices(dataset, trace, at) for at, trace in traces.items()}
        problem = _problem(dataset, matrices[temperature], settings)
        systems = {at: Systems(each, Framing.of(problem.record)) for at, each in matrices.items()}

    with single_threaded_blas():
        return external_fit(problem, traces, systems, temperature)


def _problem(dataset: Dataset, draws: StateSpace, settings: Keywords) -> Problem:
    """Nothing that the user did not ask for is assumed: no prior rows, no washout, and no offsets."""
    values.check_keys(settings, (*MODEL_SETTINGS, "prior_rows"))
    keywords = {"prior_fraction": 0, "washout": 0} | settings
    if (rows := keywords.pop("prior_rows", None)) is not None:
        washout = keywords["washout"]
        if washout != "auto":
            washout = values.whole("washout", washout, 0)
        fitted = without_holdout(dataset, values.share("holdout", keywords.get("holdout", 0), 0.3, zero=True))
        usable = count_rows(split_rows([len(each) for each in fitted.segments], 0, washout).scored)
        keywords["prior_fraction"] = values.whole("prior_rows", rows, 0, usable - 1) / max(usable, 1)
    return problem_for(dataset, Reads.of(draws, len(dataset.inputs)), with_zero_offsets(keywords, dataset))


def _variable(
    trace: ArviZTrace, at: float, name: str, shape: tuple[int, ...], batch: tuple[int, ...] | None = None
) -> np.ndarray:
    """As (chain, draw, *shape), where −1 in `shape` allows any size. With `batch`, one matrix may serve all draws."""
    found = variable_of(trace, name, at)
    where = f"The trace at λ = {at:g}"
    if found is None:
        raise InputError(
            f"{where} has no variable `{name}` in its posterior group. Record it, and keep it in the trace."
        )
    if found.ndim == 1 + len(shape) and isinstance(trace, Mapping) and not groups_of(trace):  # one chain's samples
        found = found[None]
    if batch and found.ndim == len(shape):
        found = np.broadcast_to(found, (*batch, *found.shape))
    fits = found.ndim == 2 + len(shape) and all(
        want in (-1, size) for want, size in zip(shape, found.shape[2:], strict=True)
    )
    if not fits or found.shape[1] < 10 or (batch and found.shape[:2] != batch):
        sizes = ", ".join("states" if size < 0 else str(size) for size in shape)
        raise InputError(
            f"{where} has `{name}` of shape {found.shape}, but it must be (chain, draw, {sizes}), with at least 10 "
            "draws. Check the shape that the model records."
        )
    return found


def _from_matrices(dataset: Dataset, trace: ArviZTrace, at: float) -> StateSpace:
    inputs = len(dataset.inputs)
    outputs = len(dataset.outputs)
    get = functools.partial(_variable, trace, at)
    present = [name for name in "BKD" if variable_of(trace, name, at) is not None]
    if not {"B", "K"} & set(present):
        raise InputError(f"The trace at λ = {at:g} has neither `B` nor `K` in its posterior group. Record the gains.")
    *batch, states, _ = get(present[0], (-1, inputs if present[0] == "B" else outputs)).shape
    shapes = matrix_shapes(states, inputs, outputs)
    A, B, K, C, D = (
        get(name, shape, tuple(batch)) if name in (*"AC", *present) else np.zeros((*batch, *shape))
        for name, shape in shapes.items()
    )
    return StateSpace(A, np.concatenate([B, K], axis=-1), C, np.pad(D, ((0, 0), (0, 0), (0, 0), (0, outputs))))


def _from_gibbs_model(problem: FamilyProblem, trace: ArviZTrace, at: float) -> Systems:
    family = problem.family
    get = functools.partial(_variable, trace, at)
    if problem.settings.prior is None:
        drawn = {name: get(name, shape) for name, shape in parameter_shapes(family).items() if name != "u"}
        gains = gains_of(drawn, np)
    else:
        gains = get("paclti_gains", (family.n_gains,))
    batch = gains.shape[:2]
    states = family.n_states
    A = get("A", (states, states), batch)
    C = get("C", (family.n_outputs, states), batch)
    return family.systems(Parameters(np.zeros((*batch, 0)), gains, A, C), problem.record)
