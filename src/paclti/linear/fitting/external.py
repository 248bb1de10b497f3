"""Posteriors made elsewhere: one given model, or someone else's ladder of traces."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from paclti.common.errors import InputError
from paclti.common.kinds import ArviZTrace
from paclti.common.names import GIVEN
from paclti.core.evidence import Evidence
from paclti.core.losses import Losses
from paclti.core.problem import Problem
from paclti.inference.divergence import gibbs_divergence
from paclti.inference.mbar import Tilt
from paclti.inference.traces import loss_of, sampler_statistics, variable_of
from paclti.linear.evidence_kinds import evidence_of
from paclti.linear.filters import Framing, Systems
from paclti.linear.generator import SLOWEST_POLE
from paclti.linear.lti import StateSpace, spectral_radius
from paclti.posteriors.fit import Fit, ScoredRung, ladder_fit

_MOST_CHECKED = 2e8  # draws × rows, in one rung


def given_fit(problem: Problem, system: StateSpace) -> Fit:
    point = Losses.of(evidence_of(problem), Systems.one(system, Framing.of(problem.record)))
    return replace(Fit.of(problem, point, squared=point), method=GIVEN)


def external_fit(
    problem: Problem, traces: Mapping[float, ArviZTrace], systems: Mapping[float, Systems], temperature: float
) -> Fit:
    """`systems` are the traces' draws, in the user's units. The rungs ascend from 0, and one is at `temperature`."""
    evidence = evidence_of(problem)
    rungs = {at: _predictors(evidence, systems[at], traces[at], at) for at in traces}
    tilts = {at: Tilt.of_loss(each.loss) for at, each in rungs.items()}
    if math.isinf((divergence := gibbs_divergence(tilts, temperature)).log_d2):
        raise InputError(f"This ladder cannot give the divergence from the prior. {divergence.problems[0]}")
    statistics = {at: sampler_statistics(traces[at], at, each.loss.shape) for at, each in rungs.items()}
    return ladder_fit(
        problem, {at: ScoredRung(rungs[at], tilts[at], statistics[at]) for at in rungs}, temperature, divergence
    )


def _predictors(evidence: Evidence, systems: Systems, trace: ArviZTrace, at: float) -> Losses:
    """With the loss computed from the rows. On a long record, one that the trace gives is checked on some draws."""
    where = f"The trace at λ = {at:g}"
    system, shape = systems.system, systems.shape
    if not all(np.isfinite(matrix).all() for matrix in system):
        raise InputError(f"{where} has matrices that are NaN or infinite. Check the model, and sample again.")
    if (unstable := spectral_radius(system.A if system.A.strides[1] else system.A[:, :1]) > SLOWEST_POLE).any():
        raise InputError(
            f"{where} has unstable draws: in {unstable.mean():.1%} of them `A` has a pole beyond {SLOWEST_POLE}, and "
            "such a predictor's error has no useful bound. Build A and C with paclti.stable_predictor."
        )
    draws = Losses(evidence, systems, np.zeros(shape))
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
