"""Posteriors made elsewhere: one given model, or someone else's ladder of traces."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paclti.bounds.claim import planned_rules
from paclti.bounds.rule import Sample
from paclti.common import registry
from paclti.common.errors import InputError
from paclti.common.kinds import ArviZTrace
from paclti.core.evidence import Evidence
from paclti.core.losses import Losses
from paclti.core.problem import Problem
from paclti.inference.divergence import Divergence, gibbs_divergence
from paclti.inference.health import Health, sampler_health
from paclti.inference.mbar import Mbar, Tilt
from paclti.inference.traces import loss_of, variable_of
from paclti.linear.families.family import IMPULSE_LAGS
from paclti.linear.filters import Framing, Systems, systems_of
from paclti.linear.generator import SLOWEST_POLE
from paclti.linear.lti import StateSpace, first_terms, spectral_radius
from paclti.posteriors.fit import DrawDetails, Fit, Foreign, RungTrace

_MOST_CHECKED = 2e8  # draws × rows, in one rung


def given_posterior(system: StateSpace, problem: Problem, evidence: Evidence) -> Fit:
    point = Losses.of(evidence, Systems.one(system, Framing.of(problem.record)))
    terms = replace(evidence.terms, inflation=point.inflation)
    return Fit(
        method=registry.GIVEN,
        inverse_temperature=0.0,
        sample=Sample(point, point, point, terms),
        rules=planned_rules(registry.BOUNDS, point, terms, problem.alpha),
        divergence=Divergence(0.0, 0.0, 0.0, 0.0),
        log_ratio=np.zeros((1, 1)),
        most_likely=point,
        mean=point,
        health=Health(r_hat=1.0, ess=1.0, divergences=0, ladder_divergences=0, rungs=0, converged=True),
        foreign=Foreign(len(system.A)),
    )


def external_posterior(
    traces: Mapping[float, ArviZTrace],
    systems: Mapping[float, StateSpace],
    temperature: float,
    problem: Problem,
    evidence: Evidence,
) -> Fit:
    """`systems` are the traces' draws, in the user's units. The rungs ascend from 0, and one is at `temperature`."""
    rungs = {at: _predictors(evidence, systems[at], traces[at], at) for at in traces}
    tilts = {at: Tilt.of_loss(each.loss) for at, each in rungs.items()}
    if math.isinf((divergence := gibbs_divergence(tilts, temperature)).log_d2):
        raise InputError(f"This ladder cannot give the divergence from the prior. {divergence.problems[0]}")
    statistics = {at: sampler_statistics(traces[at], at, each.loss.shape) for at, each in rungs.items()}
    return ladder_posterior(
        {at: Rung(rungs[at], tilts[at], statistics[at]) for at in rungs}, temperature, divergence, problem
    )


class Rung(NamedTuple):
    draws: Losses
    tilt: Tilt  # what is tempered, which need not be their loss
    statistics: dict[str, np.ndarray]


def ladder_posterior(
    rungs: Mapping[float, Rung],
    temperature: float,
    divergence: Divergence,
    problem: Problem,
    remedy: str = "Raise draws and warmup.",
) -> Fit:
    """The rungs ascend from 0, and one is at `temperature`. `remedy` is for chains that have not converged."""
    draws, tilt, statistics = rungs[temperature]
    prior = rungs[0.0].draws
    nearest = min(rungs, key=lambda at: abs(at - 2 * temperature))
    squared = rungs[nearest].draws.with_weights((nearest - 2 * temperature) * rungs[nearest].tilt.level)
    terms = replace(draws.evidence.terms, inflation=draws.inflation)
    systems = systems_of(draws)
    health, findings = sampler_health(
        draws.loss,
        first_terms(systems.flat, IMPULSE_LAGS) if systems else np.zeros((*draws.loss.shape, 0)),
        int(statistics["diverging"].sum()),
        [each.statistics["diverging"] for each in rungs.values()],
        divergence.reliable,
        remedy,
    )
    chains, count = np.min([each.draws.loss.shape for each in rungs.values()], axis=0)
    alike = np.s_[:chains, :count]  # the trace's `ladder` has one shape for all rungs
    most_likely = draws.likeliest(statistics.get("lp", -tilt.level))
    log_ratio = -temperature * tilt.level - Mbar({at: each.tilt for at, each in rungs.items()}).log_z(temperature)
    return Fit(
        method=registry.EXTERNAL,
        inverse_temperature=temperature,
        sample=Sample(prior, draws, squared, terms),
        rules=planned_rules(registry.BOUNDS, prior, terms, problem.alpha),
        divergence=divergence,
        log_ratio=log_ratio if math.isfinite(divergence.kl) else np.full_like(log_ratio, np.inf),
        most_likely=most_likely,
        mean=mean_of_matrices(draws) or most_likely,
        health=health,
        findings=tuple(findings),
        ladder={
            at: RungTrace(
                Tilt.of_loss(each.tilt.level[alike]),
                each.draws.loss[alike],
                {name: values[alike] for name, values in each.statistics.items()},
            )
            for at, each in rungs.items()
        },
        details=DrawDetails(sample_stats=statistics),
    )


def mean_of_matrices(draws: Losses) -> Losses | None:
    """None if there are none, or that predictor is not stable."""
    if not isinstance(systems := draws.predictors, Systems):
        return None
    mean = StateSpace(*(matrix.mean(axis=(0, 1)) for matrix in systems.system))
    return (
        Losses.of(draws.evidence, Systems.one(mean, systems.framing))
        if spectral_radius(mean.A) <= SLOWEST_POLE
        else None
    )


def _predictors(evidence: Evidence, system: StateSpace, trace: ArviZTrace, at: float) -> Losses:
    """With the loss computed from the rows. On a long record, one that the trace gives is checked on some draws."""
    where = f"The trace at λ = {at:g}"
    shape = system.B.shape[:2]
    if not all(np.isfinite(matrix).all() for matrix in system):
        raise InputError(f"{where} has matrices that are NaN or infinite. Check the model, and sample again.")
    if (unstable := spectral_radius(system.A if system.A.strides[1] else system.A[:, :1]) > SLOWEST_POLE).any():
        raise InputError(
            f"{where} has unstable draws: in {unstable.mean():.1%} of them `A` has a pole beyond {SLOWEST_POLE}, and "
            "such a predictor's error has no useful bound. Build A and C with paclti.stable_predictor."
        )
    draws = Losses(evidence, Systems(system, Framing.of(evidence.record)), np.zeros(shape))
    if variable_of(trace, "loss", at) is None:
        return replace(draws, loss=draws.scored_losses())
    if (stated := loss_of(trace, at)).shape != shape:
        raise InputError(f"{where} has a `loss` of shape {stated.shape}, but draws of shape {shape}. Give one trace.")
    checked = replace(draws, loss=stated).some(math.ceil(_MOST_CHECKED / evidence.terms.rows))
    ours = checked.scored_losses()
    is_single = np.array_equal(stated, stated.astype(np.float32))
    if not np.allclose(checked.loss, ours, rtol=2e-3 if is_single else 1e-5, atol=0):
        worst = np.unravel_index(np.argmax(np.abs(checked.loss / ours - 1)), ours.shape)
        raise InputError(
            f"{where} has a `loss` that is not ours: {checked.loss[worst]:.6g} for a draw whose mean squared one-step "
            f"error on the {evidence.terms.rows:,} scored rows is {ours[worst]:.6g}. Temper exactly that, and give the "
            "same data, offsets, weights, washout and prior_rows."
        )
    return replace(draws, loss=ours if ours.shape == shape else stated)


def sampler_statistics(trace: ArviZTrace, at: float, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    given = {name: variable_of(trace, name, at) for name in ("diverging", "lp", "energy")}
    found = {name: values for name, values in given.items() if values is not None and values.shape == shape}
    return found | {"diverging": found.get("diverging", np.zeros(shape)).astype(bool)}
