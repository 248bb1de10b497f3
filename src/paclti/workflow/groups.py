"""The groups of a trace. docs/files.md describes them."""

import numpy as np

from paclti.divergence.traces import DRAW, Group, Variables, ladder_variables
from paclti.posterior.gains import Draws
from paclti.systems.lti import StateSpace, impulse_response, run
from paclti.workflow.gibbs import GibbsFit

IMPULSE_LAGS = 20
_PREDICTIVE_ROWS = 300
_PREDICTIVE_DRAWS = 25  # a chain


def _labels(fit: GibbsFit) -> dict[str, list[str]]:
    data, driving = fit.problem.record.dataset, fit.problem.structure.n_driving
    names = {"input": data.inputs, "output": data.outputs, "past_output": data.outputs, "channel": data.names[:driving]}
    return {axis: list(each) for axis, each in names.items()}


def _matrices(fit: GibbsFit, predictors: StateSpace, axes: tuple[str, ...], shape: tuple[int, ...]) -> Variables:
    """Only those that the predictor has, because empty variables crash ArviZ's plots."""
    structure = fit.problem.structure
    B, K = np.split(predictors.B[..., : structure.n_driving], [structure.n_inputs], axis=-1)
    parts = {
        "A": (("state", "from_state"), predictors.A),
        "B": (("state", "input"), B),
        "K": (("state", "past_output"), K),
        "C": (("output", "state"), predictors.C),
        "D": (("output", "input"), predictors.D[..., : structure.n_direct]),
    }
    return {
        name: ((*axes, *own), each.reshape(*shape, *each.shape[1:])) for name, (own, each) in parts.items() if each.size
    }


def models_group(fit: GibbsFit, models: StateSpace, kinds: tuple[str, ...]) -> Group:
    return Group(_matrices(fit, models, ("model",), (len(kinds),)), {**_labels(fit), "model": list(kinds)})


def predictor_group(fit: GibbsFit, draws: Draws) -> Group:
    structure, predictors, shape = fit.problem.structure, fit.predictors(draws.values), draws.loss.shape
    lags = structure.order if structure.family == "arx" else max(IMPULSE_LAGS, structure.order)
    response = impulse_response(predictors, lags + 1)[:, 1:, :, : structure.n_driving]
    own: Variables = {
        "loss": (DRAW, draws.loss),
        "impulse_response": ((*DRAW, "lag", "output", "channel"), response.reshape(*shape, *response.shape[1:])),
    }
    return Group(own | _matrices(fit, predictors, DRAW, shape), {**_labels(fit), "lag": np.arange(1, lags + 1)})


def ladder_group(fit: GibbsFit) -> Group:
    tilts = fit.ladder.tilts
    rungs = [fit.ladder.rungs[temperature] for temperature in tilts]
    axes, unsampled = ("rung", *DRAW), np.full(rungs[0].draws.loss.shape, np.nan)
    return Group(
        {
            "inverse_temperature": (("rung",), np.array(list(tilts))),
            "loss": (axes, np.stack([rung.draws.loss for rung in rungs])),
            "diverging": (axes, np.stack([rung.statistics["diverging"] for rung in rungs])),
            **{
                name: (axes, np.stack([rung.statistics.get(name, unsampled) for rung in rungs]))
                for name in ("lp", "energy")
            },
            **ladder_variables(tilts),
        }
    )


def predictive_groups(fit: GibbsFit, posterior: Draws, error_covariance: np.ndarray, memory: int) -> dict[str, Group]:
    """The last scored rows, and some draws' one-step predictions of them plus Gaussian noise."""
    record, rng = fit.problem.record, fit.rng(8)
    segment, start, stop = max(reversed(record.split.scored), key=lambda span: min(span.rows, _PREDICTIVE_ROWS))
    start, inputs = max(start, stop - _PREDICTIVE_ROWS), record.n_inputs
    seen = record.window(segment, max(0, start - memory), stop) * record.scales
    raw = record.dataset.segments[segment][start:stop]
    labels = {**_labels(fit), "time": np.arange(start, stop)}
    groups = {"observed_data": Group({"y": (("time", "output"), raw[:, inputs:])}, labels)}
    if inputs:
        groups["constant_data"] = Group({"x": (("time", "input"), raw[:, :inputs])}, labels)
    for name, draws in (("posterior_predictive", posterior), ("prior_predictive", fit.ladder.rungs[0.0].draws)):
        step = max(1, draws.loss.shape[1] // _PREDICTIVE_DRAWS)
        predicted = run(fit.predictors(draws.values, step), seen)[:, start - stop :] + record.offsets[inputs:]
        predicted += rng.multivariate_normal(
            np.zeros(record.n_outputs), error_covariance, predicted.shape[:2], check_valid="ignore"
        )
        groups[name] = Group(
            {"y": ((*DRAW, "time", "output"), predicted.reshape(len(draws.loss), -1, *predicted.shape[1:]))},
            labels | {"draw": np.arange(0, draws.loss.shape[1], step)},
        )
    return groups
