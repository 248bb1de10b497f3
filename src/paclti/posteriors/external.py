"""A Gibbs posterior from someone else's ladder of traces."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from paclti import registry
from paclti.bounds.claim import planned_rules
from paclti.bounds.rule import Sample
from paclti.checks.sampler import sampler_health
from paclti.divergence.estimate import gibbs_divergence
from paclti.divergence.mbar import Mbar
from paclti.divergence.tilt import Tilt
from paclti.divergence.traces import loss_of, variable_of
from paclti.errors import InputError
from paclti.evidence.evidence import Evidence
from paclti.evidence.predictors import Predictors
from paclti.families.family import IMPULSE_LAGS, Problem
from paclti.posteriors.posterior import Posterior, RungTrace
from paclti.systems.generator import SLOWEST_POLE
from paclti.systems.lti import StateSpace, impulse_response, spectral_radius

_MOST_CHECKED = 2e8  # draws × rows, in one rung


def external_posterior(
    traces: Mapping[float, Any],
    systems: Mapping[float, StateSpace],
    temperature: float,
    problem: Problem,
    evidence: Evidence,
) -> Posterior:
    """`systems` are the traces' draws, in the user's units. The rungs ascend from 0, and one is at `temperature`."""
    rungs = {at: _predictors(evidence, systems[at], traces[at], at) for at in traces}
    tilts = {at: Tilt.of_loss(each.loss) for at, each in rungs.items()}
    divergence = gibbs_divergence(tilts, temperature)
    if math.isinf(divergence.log_d2):
        raise InputError(f"This ladder cannot give the divergence from the prior. {divergence.problems[0]}")
    draws, nearest = rungs[temperature], min(rungs, key=lambda at: abs(at - 2 * temperature))
    squared = rungs[nearest].with_weights((nearest - 2 * temperature) * rungs[nearest].loss)
    terms = replace(evidence.terms, inflation=draws.inflation)
    statistics = {at: _statistics(traces[at], at, each.loss.shape) for at, each in rungs.items()}
    health, findings = sampler_health(
        draws.loss,
        impulse_response(draws.flat(), IMPULSE_LAGS + 1),
        int(statistics[temperature]["diverging"].sum()),
        [each["diverging"] for each in statistics.values()],
        divergence.reliable,
    )
    chains, count = np.min([each.loss.shape for each in rungs.values()], axis=0)
    alike = np.s_[:chains, :count]  # the trace's `ladder` has one shape for all rungs
    most_likely = draws.likeliest(statistics[temperature].get("lp", -draws.loss))
    mean = StateSpace(*(matrix.mean(axis=(0, 1)) for matrix in draws.system))
    return Posterior(
        method=registry.EXTERNAL,
        inverse_temperature=temperature,
        sample=Sample(rungs[0.0], draws, squared, terms),
        rules=planned_rules(registry.BOUNDS, rungs[0.0], terms, problem.alpha),
        divergence=divergence,
        log_ratio=-temperature * draws.loss - Mbar(tilts).log_z(temperature),
        most_likely=most_likely,
        mean=Predictors.one(evidence, mean) if spectral_radius(mean.A) <= SLOWEST_POLE else most_likely,
        health=health,
        findings=tuple(findings),
        ladder={
            at: RungTrace(
                Tilt.of_loss(each.loss[alike]),
                each.loss[alike],
                {name: values[alike] for name, values in statistics[at].items()},
            )
            for at, each in rungs.items()
        },
        sample_stats=statistics[temperature],
    )


def _predictors(evidence: Evidence, system: StateSpace, trace: Any, at: float) -> Predictors:
    """With the loss computed from the rows. On a long record, one that the trace gives is checked on some draws."""
    where, shape = f"The trace at λ = {at:g}", system.B.shape[:2]
    if not all(np.isfinite(matrix).all() for matrix in system):
        raise InputError(f"{where} has matrices that are NaN or infinite. Check the model, and sample again.")
    if (unstable := spectral_radius(system.A if system.A.strides[1] else system.A[:, :1]) > SLOWEST_POLE).any():
        raise InputError(
            f"{where} has unstable draws: in {unstable.mean():.1%} of them `A` has a pole beyond {SLOWEST_POLE}, and "
            "such a predictor's error has no useful bound. Build A and C with paclti.stable_predictor."
        )
    draws = Predictors(evidence, system, np.zeros(shape))
    if variable_of(trace, "loss", at) is None:
        return replace(draws, loss=draws.scored_losses())
    if (stated := loss_of(trace, at)).shape != shape:
        raise InputError(f"{where} has a `loss` of shape {stated.shape}, but draws of shape {shape}. Give one trace.")
    checked = replace(draws, loss=stated).some(math.ceil(_MOST_CHECKED / evidence.terms.rows))
    ours, is_single = checked.scored_losses(), np.array_equal(stated, stated.astype(np.float32))
    if not np.allclose(checked.loss, ours, rtol=2e-3 if is_single else 1e-5, atol=0):
        worst = np.unravel_index(np.argmax(np.abs(checked.loss / ours - 1)), ours.shape)
        raise InputError(
            f"{where} has a `loss` that is not ours: {checked.loss[worst]:.6g} for a draw whose mean squared one-step "
            f"error on the {evidence.terms.rows:,} scored rows is {ours[worst]:.6g}. Temper exactly that, and give the "
            "same data, offsets, weights, washout and prior_rows."
        )
    return replace(draws, loss=ours if ours.shape == shape else stated)


def _statistics(trace: Any, at: float, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    given = {name: variable_of(trace, name, at) for name in ("diverging", "lp", "energy")}
    found = {name: values for name, values in given.items() if values is not None and values.shape == shape}
    return found | {"diverging": found.get("diverging", np.zeros(shape)).astype(bool)}
